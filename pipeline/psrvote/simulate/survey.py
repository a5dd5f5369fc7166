"""A folder of simulated files with their labels."""

import csv
import os
from dataclasses import astuple, fields
from pathlib import Path

from isal import igzip

from psrvote.errors import UsageError
from psrvote.simulate.scene import draw
from psrvote.simulate.simulated import Truth

_FILES_IN_FOLDER = 1000


def write_survey(
    folder: str | os.PathLike[str], count: int, seed: int = 0, pulsar_share: float = 0.05
) -> int:
    """Write `count` files and labels.csv into a new or empty folder. Returns the number of pulsars."""
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not an empty folder, and is left as it is")
    folder.mkdir(parents=True, exist_ok=True)
    pulsars = 0
    with (folder / "labels.csv").open("w", newline="") as file:
        labels = csv.writer(file, lineterminator="\n")
        labels.writerow(["path", "label", "kind", *(f"true_{field.name}" for field in fields(Truth)[1:])])
        for index in range(count):
            simulated = draw(seed, index, pulsar_share)
            name = f"beam{index // _FILES_IN_FOLDER:04}/candidate{index:07}{simulated.suffix}"
            data = simulated.file_bytes()
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(igzip.compress(data, mtime=0) if name.endswith(".gz") else data)
            labels.writerow([name, int(simulated.is_pulsar), *astuple(simulated.truth)])
            pulsars += simulated.is_pulsar
    return pulsars
