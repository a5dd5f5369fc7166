# The shipped image nets; `make model` uses it. images.yaml explains the keys.
input: panels
seed: 0
drawn: 1
epochs: 1
batch_size: 64
learning_rate: 0.002
anneal: true
remember: false
