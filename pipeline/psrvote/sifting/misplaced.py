"""Which matches with known pulsars show that a header's position is wrong."""

import numpy as np
import pyarrow as pa

from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.known import Matches, PulsarArrays
from psrvote.sifting.signals import Signals
from psrvote.sky import directions

LOST_SIGN, ROUNDED, TOO_FAR = "lost sign", "rounded", "too far"

_MAX_CHANCE = 0.02  # A likelier coincidence is no reason to doubt a header.
_WIDEST_BEAM = 3  # Matching assumes a 30 m dish, and MeerKAT's and ASKAP's are under half of that.
_UNKNOWN_SIDELOBES = 2  # In beam radii. A par file gives no flux, and may be that of a very bright pulsar.
_LOTAAS_STEP_DEG = 18 / 3.14  # Its files round the declination to a tenth of a radian, with that value of π.
_LOTAAS_BEAM_RAD, _LOTAAS_TOP_MHZ = np.radians(0.4), 200


def position_faults(signals: Signals, matches: Matches, catalogue: Catalogue) -> pa.Array:
    """For each match, what is wrong with its header's position. Null if a wide beam or a sidelobe would explain it."""
    signals, pulsars, pulsar = signals[matches.rows], PulsarArrays.of(catalogue), matches.pulsar
    dec_deg, error = signals.dec_deg, pulsars.position_error[pulsar]
    offset = np.radians(matches.separation_deg) - error
    reach = signals.beam_radius() * np.maximum(pulsars.sidelobe_reach[pulsar], 1)

    # Programs lose the sign of -00:30 with that of its zero. Within the beam, only a close fit there tells of it.
    mirrored = np.linalg.norm(directions(signals.ra_deg, -dec_deg) - pulsars.direction[pulsar], axis=-1)
    fits_better = np.where(offset > reach, mirrored - error < offset / 2, (mirrored < offset / 5) & (dec_deg < 1))
    lost_sign = (dec_deg > 0) & (mirrored - error <= reach) & fits_better

    is_on_a_step = np.abs(dec_deg - _LOTAAS_STEP_DEG * np.round(dec_deg / _LOTAAS_STEP_DEG)) < 0.002
    rounded = is_on_a_step & (signals.high_mhz < _LOTAAS_TOP_MHZ) & (offset > _LOTAAS_BEAM_RAD)

    furthest = _WIDEST_BEAM * reach * np.where(np.isnan(catalogue.flux_mjy[pulsar]), _UNKNOWN_SIDELOBES, 1)
    too_far = (offset > furthest) & np.isfinite(signals.low_mhz)  # With no band, the beam may have any width.

    faults = np.select([lost_sign, rounded, too_far], [LOST_SIGN, ROUNDED, TOO_FAR], "")
    return pa.array(faults, pa.string(), mask=(faults == "") | (matches.chance > _MAX_CHANCE))
