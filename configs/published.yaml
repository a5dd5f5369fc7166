# The vote of ten nets as it was published for the HTRU survey. Keys left out are as in committee.yaml.
#
#   psrvote train LABELLED --out MODEL --config published.yaml

nets: 10

# Two tanh outputs, trained by least squares towards (1, -1) for a pulsar and (-1, 1) otherwise. The larger wins.
loss: two_outputs
pulsar_weight: 1

# The hidden layer and the optimiser were not published. These are ours.
hidden: [32]
sparsity: 0

# Each net draws its own half of the pulsars, and non-pulsars until they are 97 % of its sample.
pulsars_drawn: 0.5
non_pulsar_share: 0.97

# If there are too few non-pulsars for that, a net draws this share of them, so that some remain to test it,
# and weights them up until they carry 97 % of its loss.
non_pulsars_drawn: 0.9

# For each share, ten training sets are drawn and each is trained on and tested ten times. This writes sweep.csv
# and two plots beside the model, and takes 90 times as long as the committee itself. Remove it to train only.
sweep:
  shares: [0.5, 0.6, 0.7, 0.8, 0.9, 0.93, 0.95, 0.97, 0.99]
  repeats: 10
