# One net on panels (a residual network for each panel), with every key at its default.
#   psrvote train LABELLED --config configs/images.yaml --out MODEL
input: panels

nets: 1                    # how many nets vote
panels: [time, frequency]  # each net has a network for each of these
network: published         # or small, with a tenth of the arithmetic
seed: 0
drawn: 0.9                 # the share of each class that a net trains on

# Half of every batch is pulsars. An epoch shows the larger class once, and as many augmented
# images of the smaller.
epochs: 20
batch_size: 128
learning_rate: 0.001       # for Adam
l2: 0.00001
anneal: false              # true lowers the learning rate to 0 along half a cosine

# Keep a hash of each training image, so that `psrvote evaluate` asks only nets that never saw it.
remember: true
