"""Where an archive's numbers lie among its bytes, so that one kernel reads them from PSRFITS and Timer files alike."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from psrvote.arrays import Bytes, Integers, Reals
from psrvote.candidate import check_panel_shape
from psrvote.errors import BadCandidate
from psrvote.kernels.compiled import intrinsic, kernel
from psrvote.kernels.internals import cgutils

MAX_PROFILES = 1 << 21
"""Sub-integrations × channels."""

SHRINK = "shrink it with `pam -p -f FACTOR -e small.ar`"

_QUANTITIES = 12

# A profile has the first four, where STEPS may stand in for SCALES as their inverse. A channel has the next two.
# A sub-integration has the rest. Its middle is in SECONDS from the start, or else a date in DAYS and DAY_FRACTIONS.
SAMPLES, SCALES, STEPS, OFFSETS, WEIGHTS, FREQUENCIES = range(6)
PERIODS, SECONDS, DAYS, DAY_FRACTIONS, LENGTHS, AUXILIARY_DMS = range(6, _QUANTITIES)

_TYPES = ("u1", ">i2", ">u2", ">i4", ">i8", ">f4", ">f8")
BYTE, SHORT, UNSIGNED_SHORT, INTEGER, LONG, SINGLE, DOUBLE = range(len(_TYPES))
ABSENT = -1
KIND_OF = {np.dtype(name): kind for kind, name in enumerate(_TYPES)}

KIND, _START, _SUBINT_STEP, _POLARISATION_STEP, CHANNEL_STEP = range(5)

Shape = tuple[int, int, int, int]
"""Sub-integrations, the one or two polarisations that add up to Stokes I, channels and bins."""


class Place(NamedTuple):
    """Where the numbers of one quantity lie, in bytes. A profile's samples follow each other."""

    kind: int
    start: int
    subint_step: int
    polarisation_step: int = 0
    channel_step: int = 0


class Layout(NamedTuple):
    """Whoever makes one has checked that all its places lie within the file. The kernels rely on that."""

    shape: Shape

    places: Integers
    """A `Place` for each quantity."""

    @classmethod
    def of(cls, shape: Shape, places: dict[int, Place | None]) -> "Layout":
        return cls(shape, np.array([places.get(quantity) or Place(ABSENT, 0, 0) for quantity in range(_QUANTITIES)]))

    def samples(self, data: bytes) -> NDArray[Any]:
        """A view of them, as they are stored."""
        kind, start, *steps = self.places[SAMPLES].tolist()
        return np.ndarray(self.shape, _TYPES[kind], data, start, (*steps, np.dtype(_TYPES[kind]).itemsize))


def check_shape(parts: int, channels: int, bins: int) -> None:
    check_panel_shape(1, bins)
    if not parts or not channels:
        raise BadCandidate("empty: the archive has no profiles")
    if parts * channels > MAX_PROFILES:
        raise BadCandidate(f"oversized: {parts * channels:,} profiles; the limit is {MAX_PROFILES:,}; {SHRINK}")


@kernel
def position_of(places: Integers, quantity: int, row: int, polarisation: int, channel: int) -> int:
    at = places[quantity, _START] + row * places[quantity, _SUBINT_STEP]
    return at + polarisation * places[quantity, _POLARISATION_STEP] + channel * places[quantity, CHANNEL_STEP]


@kernel
def values_of(
    data: Bytes, places: Integers, quantity: int, rows: Integers, polarisations: int, channels: int, default: float
) -> Reals:
    """A quantity in these rows of the file, as one run of rows × polarisations × channels."""
    values, kind = np.empty(len(rows) * polarisations * channels), places[quantity, KIND]
    step, done = places[quantity, CHANNEL_STEP], 0
    for row in rows:
        for polarisation in range(polarisations):
            at = position_of(places, quantity, row, polarisation, 0)
            if kind == SINGLE and step == 4:  # As PSRFITS has them. With a fixed type and step, the loop vectorises.
                for channel in range(channels):
                    values[np.uint64(done + channel)] = big_endian(data, at + 4 * channel, np.float32)
            else:
                for channel in range(channels):
                    value = default if kind == ABSENT else number_at(data, at + channel * step, kind)
                    values[np.uint64(done + channel)] = value
            done += channels
    return values


@kernel
def sample_at(data: Bytes, start: int, k: int, kind: int) -> float:
    """Bin k of the profile at `start`."""
    size = 1 if kind == BYTE else 2 if kind <= UNSIGNED_SHORT else 8 if kind in (LONG, DOUBLE) else 4
    return number_at(data, start + k * size, kind)


@kernel
def number_at(data: Bytes, at: int, kind: int) -> float:
    if kind == SINGLE:
        return np.float64(big_endian(data, at, np.float32))
    if kind == DOUBLE:
        return np.float64(big_endian(data, at, np.float64))
    if kind == SHORT:
        return np.float64(big_endian(data, at, np.int16))
    if kind == UNSIGNED_SHORT:
        return np.float64(big_endian(data, at, np.uint16))
    if kind == INTEGER:
        return np.float64(big_endian(data, at, np.int32))
    return np.float64(big_endian(data, at, np.int64) if kind == LONG else data[at])


@intrinsic
def big_endian(_: Any, data: Any, at: Any, kind: Any) -> Any:
    """The number of this type whose highest byte is `data[at]`."""
    number = kind.instance_type

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(data)(context, builder, arguments[0])
        first = cgutils.get_item_pointer(
            context, builder, data, array, [arguments[1]], boundscheck=context.enable_boundscheck
        )
        bits = builder.load(builder.bitcast(first, ir.IntType(number.bitwidth).as_pointer()), align=1)
        return builder.bitcast(builder.bswap(bits), context.get_value_type(number))

    return number(data, types.intp, kind), emit
