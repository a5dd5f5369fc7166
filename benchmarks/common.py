"""What the benchmarks share."""

import csv
import os
from pathlib import Path

REAL_DATA = Path(os.environ.get("PSRVOTE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def real_pulsars():
    """The files of the labelled pulsars, but for those that look like noise."""
    with (REAL_DATA / "candidates" / "labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["label"] == "1" and row["note"] != "faint"]
    return [REAL_DATA / "candidates" / row["path"] for row in rows]
