# Ten nets on panels, which vote in a run in place of the nets on scores.
#   psrvote train LABELLED --config configs/images-committee.yaml --out MODEL
#   psrvote run INPUT... --model MODEL --out RUN
# images.yaml explains the other keys.
input: panels
nets: 10
drawn: 0.5  # as in the published vote, each net has its own half of the pulsars
anneal: true
