# The default recipe for a new committee on scores, with every key at its default.
#
#   psrvote train LABELLED --out MODEL --config committee.yaml

input: scores
seed: 0
nets: 10
hidden: [64, 32]          # neurons in each hidden layer

# Each net's sample. What a net does not draw is its test set.
pulsars_drawn: 0.8
non_pulsars_drawn: 0.8
non_pulsar_share: null    # or draw only until non-pulsars are this share of the sample; see published.yaml

# Where the nets draw the line. Raise the weight, or lower the threshold, to lose fewer pulsars.
pulsar_weight: 1.5        # what a missed pulsar costs in training, in false alarms
threshold: 0.5            # the trained output above which a net says yes
lowest_threshold: null    # or spread the nets' thresholds from this up to `threshold`, to make the votes a dial

loss: cross_entropy       # or two_outputs, as published
epochs: 20
min_steps: 600            # a small table gets more epochs, until there have been this many updates
batch_size: 256
learning_rate: 0.01       # AdamW's highest rate, after a warm-up and before a cosine decay
weight_decay: 0.15
sparsity: 10              # pushes a net to ignore whole columns; fades as the labels grow in number
decorrelate: true         # train on partly whitened columns, as far as the number of labels allows
noise: 0                  # added to the scaled scores in training, in standard deviations

device: auto              # a GPU if there is one; or cpu, or cuda
remember: true            # keep a hash of each training row, so that `evaluate` knows which nets saw it
sweep: null               # see published.yaml
