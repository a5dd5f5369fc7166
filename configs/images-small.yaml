# The small image nets whose opinion the committee reads; `make model` uses it. images.yaml explains the keys.
input: panels
network: small
seed: 0
drawn: 1
epochs: 3
batch_size: 64
learning_rate: 0.002
anneal: true
remember: false
