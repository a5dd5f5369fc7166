"""Writes ymw16.npz, with pygedm: `python tabulate.py`, in any environment that has it.

The model takes milliseconds for a line of sight and has to be compiled, so psrvote carries a table of it instead.
"""

from pathlib import Path

import numpy as np

LONGITUDES_DEG = np.concatenate([np.arange(0, 90, 1), np.arange(90, 255, 3), np.arange(255, 361, 1)])
LATITUDES_DEG = 90 * np.sinh(5 * np.linspace(-1, 1, 71)) / np.sinh(5)
DISTANCES_KPC = np.array([0, 0.1, 0.2, 0.35, 0.6, 1, 1.6, 2.4, 3.4, 4.6, 6, 8, 10.5, 14, 25])


def main() -> None:
    import pygedm

    dms = np.zeros((len(LONGITUDES_DEG), len(LATITUDES_DEG), len(DISTANCES_KPC)))
    for across, up, out in np.ndindex(dms.shape):
        if out:
            along = LONGITUDES_DEG[across], LATITUDES_DEG[up], 1000 * DISTANCES_KPC[out]
            dms[across, up, out] = pygedm.dist_to_dm(*map(float, along), method="ymw16")[0].value
    np.savez_compressed(
        Path(__file__).with_name("ymw16.npz"),
        longitudes_deg=LONGITUDES_DEG,
        latitudes_deg=LATITUDES_DEG,
        distances_kpc=DISTANCES_KPC,
        dms=dms.astype(np.float16),
    )


if __name__ == "__main__":
    main()
