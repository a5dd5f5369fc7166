# The recipe of the shipped committee; `make model` uses it. committee.yaml explains each key.
seed: 0
nets: 10
hidden: [96, 48]
pulsars_drawn: 1
non_pulsars_drawn: 1
epochs: 16
batch_size: 512
learning_rate: 0.008
weight_decay: 0.1
sparsity: 10
decorrelate: false

# Real scores differ a little from simulated ones, so the nets must not rely on fine detail.
noise: 0.2

# The simulation has 35 % pulsars. The strictest net wants long odds, and the most lenient a little better than even.
pulsar_weight: 1
threshold: 0.965
lowest_threshold: 0.56

device: cpu
remember: false
