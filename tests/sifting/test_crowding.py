import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from psrvote.sifting import find_groups
from psrvote.sifting.signals import Signals
from psrvote.training.evidence import fill_the_sky

NOWHERE = {"ra_deg": np.nan, "dec_deg": np.nan}
HERE = {"ra_deg": 45.0, "dec_deg": 0.0}


def sightings(count, **columns):
    """By default, of one period and DM, on different days and all over the sky."""
    number = np.arange(count)
    usual = {
        "period_s": 0.0123 * (1 + 1e-4 * np.sin(number)),
        "dm": 60.0,
        "snr": 10 + np.cos(number),
        "ra_deg": number * 137.5 % 360,
        "dec_deg": number * 43.3 % 90 - 60,
        "mjd": 60_000.0 + number,
    }
    rest = {"duration_s": 600.0, "low_mhz": 1200.0, "high_mhz": 1600.0, "duty_cycle": 0.05, "file_pulses": 1.0}
    return pd.DataFrame(usual | rest | columns)


def unrelated(count):
    random = np.random.default_rng(count)
    return sightings(count, period_s=np.exp(random.uniform(-6.5, 1, count)), dm=np.exp(random.uniform(1, 7, count)))


def crowded(*parts, taught=False):
    """Which of the first part are called interference or, if `taught`, are false enough for tuning."""
    table = pd.concat(parts)
    groups = find_groups(Signals.from_columns(table), np.full(len(table), 8))
    flags = groups.many_beams
    if taught:
        columns = table.assign(known_pulsar=None, odds_crowding=-9.0 * flags)
        flags = groups.is_shown_false | fill_the_sky(pa.Table.from_pandas(columns))
    return flags[: len(parts[0])]


WRONG_DMS = np.geomspace(3, 300, 40)
TOO_SLOW_TO_TELL_ITS_DMS_APART = {"dm": np.geomspace(15, 60, 40), "period_s": 0.4, "duty_cycle": 0.1}


@pytest.mark.parametrize(
    "columns", [{}, {"dm": WRONG_DMS}, {"dm": WRONG_DMS, **NOWHERE}, TOO_SLOW_TO_TELL_ITS_DMS_APART]
)
def test_a_period_that_fills_the_survey_is_false(columns):
    assert crowded(sightings(40, **columns), unrelated(5000)).mean() > 0.9
    assert crowded(sightings(40, **columns), unrelated(5000), taught=True).mean() > 0.9


def test_three_pointings_at_three_dms_are_enough_in_a_small_run_and_two_are_not():
    signal = sightings(3, dm=[10, 40, 90], period_s=0.0026652, **NOWHERE)
    assert crowded(signal, unrelated(20)).all() and not crowded(signal[:2], unrelated(20)).any()


PULSARS = {
    "seen again": [sightings(40, **HERE)],
    "seen again, who knows where": [sightings(40, **NOWHERE)],
    "seen again at any DM": [sightings(40, dm=WRONG_DMS, **HERE)],
    "in a band too narrow for its DM": [sightings(40, dm=WRONG_DMS, period_s=5.5, low_mhz=1550.0, **NOWHERE)],
    "in an unknown band": [sightings(40, dm=WRONG_DMS, low_mhz=np.nan, **NOWHERE)],
    "also folded at wrong DMs": [sightings(40, dm=WRONG_DMS, **NOWHERE), sightings(40, snr=50.0, **NOWHERE)],
    "in tiled beams": [sightings(40, ra_deg=45 + np.arange(40) / 500, dec_deg=0.0, mjd=60_000.0)],
    "in neighbouring pointings": [sightings(40, ra_deg=41 + np.arange(40) % 8, dec_deg=np.arange(40) // 8)],
    "with a few wrong headers": [sightings(3), sightings(40, **HERE)],
    "in sidelobes": [sightings(40), sightings(3, snr=400.0, **HERE)],
    "a harmonic in sidelobes": [sightings(40), sightings(1, snr=400.0, period_s=0.0123 * 7, **HERE)],
    "a fraction in sidelobes": [sightings(40), sightings(1, snr=400.0, period_s=0.0123 * 2 / 3, **HERE)],
}


@pytest.mark.parametrize("others", [0, 5000])
@pytest.mark.parametrize("name", PULSARS)
def test_a_pulsar_is_never_evidence_against_itself(name, others):
    assert not crowded(*PULSARS[name], unrelated(others), taught=True).any()


def test_a_pulsar_at_a_birdies_period_is_spared_by_its_dm():
    pulsar, birdie = sightings(1, dm=200.0, mjd=59_000.0), sightings(40, dm=np.linspace(2, 30, 40))
    assert crowded(birdie, pulsar).all() and not crowded(pulsar, birdie).any()


def test_chance_crowds_next_to_nothing():
    assert crowded(unrelated(30_000)).mean() < 3e-4


@pytest.mark.parametrize("name", [name for name in PULSARS if name.startswith(("seen again", "in a", "in sidelobes"))])
def test_a_pulsar_that_is_seen_often_is_not_called_interference(name):
    assert not crowded(*PULSARS[name]).any()


def test_a_faint_signal_in_three_far_pointings_sinks_even_at_one_dm_and_a_bright_one_may_have_sidelobes():
    assert crowded(sightings(3), unrelated(20)).all()
    assert not crowded(sightings(3, snr=[80.0, 10, 9]), unrelated(20)).any()
    assert not crowded(sightings(3, snr=[30.0, 10, 9]), unrelated(20))[0]
