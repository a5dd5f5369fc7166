# The split and settings of Bao et al. (2022), for HTRU Medlat: 1,196 pulsars and 89,996 non-pulsars.
#   psrvote train MEDLAT --config configs/images-medlat.yaml --out MODEL
# MEDLAT is the unpacked data set, with its folder of pulsars and its folder of non-pulsars.
# Training ends with F1, recall and precision for each panel on the test draw.
input: panels
panels: [time, frequency]

split:
  pulsars: 696
  non_pulsars: 10000
  test_pulsars: 500
  test_non_pulsars: 500

batch_size: 128
learning_rate: 0.001
l2: 0.00001

# Our own choices.
seed: 0
epochs: 20
