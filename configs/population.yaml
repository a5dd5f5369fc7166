# The pulsars that `psrvote inject --population` adds to a run's folds. These are the defaults.
# A range is [lowest, highest], and is drawn from evenly in the logarithm. One number stands for itself.

# The S/N that the best boxcar has, on average, against the noise and the interference of the fold.
snr: [5, 50]

# With null, each of these follows the simulator's population: 46 % ordinary, 30 % millisecond, 10 % young and
# 14 % very slow pulsars, with more nearby and very wide ones than the sky has.
period_s: null
dm: null
duty_cycle: null     # Full width at half maximum of the main component as emitted, in turns
scattering_s: null   # At the centre of the band; null follows the DM (Bhat et al. 2004)

# Whether pulsars scintillate, null, are eclipsed, have steep spectra and are left a little bent by an orbit.
variable: true

# Whether one in seven is folded at a multiple or a fraction of its period, as searches do.
harmonics: true

# The share of folds that are left off by up to a turn in period, derivative or DM.
# Raise it if your folding program does not optimise them.
rough_share: 0

# Folds do not say how the data were sampled. With null, smearing is that of a typical survey at their frequency.
channels: null
sample_time_s: 6.4e-5
