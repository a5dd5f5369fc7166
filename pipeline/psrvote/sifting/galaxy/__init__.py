"""The Galaxy's free electrons, by the model of Yao, Manchester and Wang (2017, ApJ 835, 29)."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Reals
from psrvote.kernels.compiled import kernel
from psrvote.sky import to_galactic

GALACTIC_COLUMNS = ("gl_deg", "gb_deg", "max_galactic_dm", "distance_kpc")


def along_sight_lines(ra_deg: ArrayLike, dec_deg: ArrayLike, dm: ArrayLike) -> dict[str, Reals]:
    """The `GALACTIC_COLUMNS` of some candidates. A DM beyond the model's greatest has no distance.

    Such a DM says nothing against a candidate: a fifth of the known pulsars at high latitudes have one.
    """
    ra, dec, dms = (np.array(values, np.float64, ndmin=1) for values in (ra_deg, dec_deg, dm))
    columns, placed = np.full((4, len(ra)), np.nan), np.isfinite(ra + dec)
    if placed.any():
        table = _table()
        longitude, latitude = to_galactic(ra[placed], dec[placed])
        across = np.interp(longitude, table["longitudes_deg"], np.arange(len(table["longitudes_deg"])))
        up = np.interp(latitude, table["latitudes_deg"], np.arange(len(table["latitudes_deg"])))
        greatest, distance = _look_up(table["dms"], table["distances_kpc"], across, up, dms[placed])
        columns[:, placed] = longitude, latitude, greatest, distance
    return dict(zip(GALACTIC_COLUMNS, columns, strict=True))


@cache
def _table() -> dict[str, Reals]:
    with np.load(Path(__file__).with_name("ymw16.npz")) as arrays:
        return {name: values.astype(np.float64) for name, values in arrays.items()}


@kernel
def _look_up(table: Reals, distances: Reals, across: Reals, up: Reals, dms: Reals) -> tuple[Reals, Reals]:
    """The greatest DM along each line of sight, and the distance at which its own DM is reached."""
    greatest, distance = np.empty(len(dms)), np.full(len(dms), np.nan)
    for row in range(len(dms)):
        x, y = min(int(across[row]), table.shape[0] - 2), min(int(up[row]), table.shape[1] - 2)
        dx, dy, nearer = across[row] - x, up[row] - y, 0.0
        for out in range(1, len(distances)):
            further = (1 - dx) * ((1 - dy) * table[x, y, out] + dy * table[x, y + 1, out])
            further += dx * ((1 - dy) * table[x + 1, y, out] + dy * table[x + 1, y + 1, out])
            if nearer <= dms[row] < further:
                share = (dms[row] - nearer) / (further - nearer)
                distance[row] = distances[out - 1] + share * (distances[out] - distances[out - 1])
            nearer = further
        greatest[row] = nearer
    return greatest, distance
