# The nets in pipeline/psrvote/images/shipped, which learn from simulation alone. docs/reference/images.md has the command.
# images.yaml explains the keys.
input: panels
seed: 0
drawn: 1
epochs: 12
batch_size: 1024
learning_rate: 0.003
anneal: true
remember: false
