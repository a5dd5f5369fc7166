# A small survey for `psrvote simulate --survey`. A key that is left out has the default in brackets.
# A range is [lowest, highest], and is drawn from evenly in the logarithm. One number stands for itself.

fields: 4                  # [4] Each is observed once on each day
field_spacing_deg: null    # [null] With null they are scattered over the sky
days: 6                    # [1]
span_days: 200             # [200] The days are drawn from so many
beams: 7                   # [1] In a hexagonal tiling
overlap: 0.5               # [0.5] A beam's gain halfway to the next
beam_width_deg: 0.02       # [0.02] At half power, from north to south
beam_elongation: 1         # [1] Its width from east to west, over that
centre_mhz: 1284           # [1284]
bandwidth_mhz: 400         # [400]
duration_s: 600            # [600]
threshold_snr: 5           # [5] What measures less, with its noise, is no candidate

clusters: 1                # [0] So many of the first fields hold a globular cluster
cluster_dm_spread: 0.01    # [0.01] Its pulsars' scatter, as a share of its DM
cluster_search_range: null # [null] If given, its noise and decoys lie within this share of its DM

pulsars:                   # [none] Any number of kinds
  - count: 4
    snr: [5, 50]           # [5 to 50] In the nearest beam
    period_s: null         # [null] With null 40 % are millisecond pulsars, or 95 % in clusters
    days: null             # [null] On how many days each shines; null is all
    scintillation_dex: 0.1 # [0] The scatter of its S/N between days
    harmonics: 4           # [1] It is also found at 1/2 to 1/4 of its period, and at times at 2, 3, 2/3...
    known_share: 0.25      # [0] The chance that it is in catalogue.csv
  - count: 6
    in_clusters: true      # [false]
    snr: [5, 20]
    known_share: 0.5
    binary_share: 0.5      # [0]
    orbit_days: [0.1, 100] # [0.1 to 100]
    companion_suns: [0.02, 1.4]  # [0.02 to 1.4]
  - {count: 1, snr: 12, period_s: 0.023, binary_share: 1, orbit_days: 0.1, companion_suns: 1.3}  # A double neutron star

# Totals for the whole survey. [0]
noise: 500
decoys: 200                # Those under the threshold are then left out
decoy_snr: [5, 7]          # [5 to 7]
local_interference: 10     # Signals in one pointing each
shared_interference: 3     # Signals in many
shared_pointings: 0.3      # [0.3] The share of pointings that have each of those
interference_beams: 0.8    # [0.8] The share of a pointing's beams that have it
interference_snr: [6, 40]  # [6 to 40]
