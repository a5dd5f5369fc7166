# The one small net that chooses whom the image nets see; `make model` uses it. committee.yaml explains each key.
seed: 0
nets: 1
hidden: [32, 16]
pulsars_drawn: 1
non_pulsars_drawn: 1
epochs: 10
batch_size: 512
learning_rate: 0.008
weight_decay: 0.1
decorrelate: false
noise: 0.1
pulsar_weight: 1

# Far below the committee's most lenient net, so that the images can raise a candidate to a vote.
threshold: 0.1

device: cpu
remember: false
