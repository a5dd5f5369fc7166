import numpy as np
import pytest

from psrvote.sifting import Signals

PARKES = {
    "period_s": 0.1,
    "dm": 100,
    "ra_deg": 270,
    "dec_deg": -20,
    "mjd": 55_000.1,
    "duration_s": 560,
    "low_mhz": 1200,
    "high_mhz": 1560,
    "snr": 15,
    "duty_cycle": 0.05,
    "file_pulses": np.nan,
}


@pytest.fixture(scope="session")
def signals():
    """Makes detections in one Parkes beam, but for the values that are given."""

    def make(**values):
        columns = np.broadcast_arrays(*(np.atleast_1d(each) for each in (PARKES | values).values()))
        return Signals(*np.array(columns, np.float64))

    return make
