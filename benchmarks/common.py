"""What the benchmarks share."""

import os
from pathlib import Path

REAL_DATA = Path(os.environ.get("PSRVOTE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
