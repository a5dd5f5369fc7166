# The nets in pipeline/psrvote/models/images, which learn from simulation alone. docs/images.md has the command.
# images.yaml explains the keys.
input: panels
seed: 0
drawn: 1
epochs: 3
batch_size: 64
learning_rate: 0.002
anneal: true
remember: false
