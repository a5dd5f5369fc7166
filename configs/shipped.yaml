# The recipe of the shipped committee; `make model` uses it. committee.yaml explains each key.
seed: 0
nets: 10
hidden: [64, 32]
pulsars_drawn: 0.7
non_pulsars_drawn: 0.7
epochs: 14
batch_size: 512
learning_rate: 0.008
weight_decay: 0.1
sparsity: 10
decorrelate: false

# Real scores differ a little from simulated ones, so the nets must not rely on fine detail.
noise: 0.1

# The simulation has 40 % pulsars and a survey far fewer, so a yes takes better than even odds.
pulsar_weight: 1
threshold: 0.83

device: cpu
remember: false
