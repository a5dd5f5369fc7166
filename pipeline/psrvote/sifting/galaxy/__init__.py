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
    """`GALACTIC_COLUMNS`. A DM beyond the Galaxy's has no distance."""
    ra, dec, dms = (np.array(each, np.float64, ndmin=1) for each in (ra_deg, dec_deg, dm))
    columns, placed, table = np.full((4, len(ra)), np.nan), np.isfinite(ra + dec), _table()
    if placed.any():
        longitude, latitude = to_galactic(ra[placed], dec[placed])
        across, up = (
            np.interp(angles, table[axis], np.arange(len(table[axis])))
            for angles, axis in ((longitude, "longitudes_deg"), (latitude, "latitudes_deg"))
        )
        columns[:, placed] = (
            longitude,
            latitude,
            *_look_up(table["dms"], table["distances_kpc"], across, up, dms[placed]),
        )
    return dict(zip(GALACTIC_COLUMNS, columns, strict=True))


@cache
def _table() -> dict[str, Reals]:
    with np.load(Path(__file__).with_name("ymw16.npz")) as arrays:
        return {name: values.astype(np.float64) for name, values in arrays.items()}


@kernel
def _look_up(table: Reals, distances: Reals, across: Reals, up: Reals, dms: Reals) -> tuple[Reals, Reals]:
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
