"""Rows that are uneven, deleted, joined or out of order."""

import numpy as np
import pytest

from formats import builders
from psrvote import read, refine
from psrvote.formats import parse
from psrvote.show.report.curves import along_time
from psrvote.simulate.injection.trials import Injector, Population


def assert_same_spin(one, other, sigmas=3):
    later_s = (other.mjd - one.mjd) * 86_400 + (other.duration_s - one.duration_s) / 2
    assert one.period_s + one.p_dot * later_s == pytest.approx(other.period_s, abs=sigmas * other.period_sigma_s)


def test_a_short_last_row_changes_neither_period_nor_acceleration(data):
    even, uneven = (refine(read(data / "awkward/uneven" / name)) for name in ("even.ar", "short-last-row.ar"))
    assert_same_spin(even, uneven, 2)
    assert uneven.p_dot == pytest.approx(even.p_dot, abs=2 * uneven.p_dot_sigma)


def test_deleted_rows_are_as_good_as_zapped_ones(data):
    zapped, deleted = (refine(read(data / "awkward/gap" / name)) for name in ("zapped.ar", "deleted.ar"))
    assert deleted.snr == pytest.approx(zapped.snr, rel=1e-3) and deleted.snr > 14
    assert_same_spin(zapped, deleted, 0.01)
    blank = [np.ptp(along_time(each.subints, each.spans, 0), axis=1) == 0 for each in (zapped, deleted)]
    assert np.array_equal(np.repeat(blank[0], len(blank[1]) // len(blank[0])), blank[1])


def test_an_epoch_outside_the_fold_does_not_move_the_period(data):
    found = refine(read(data / "awkward/epoch-outside/b_00001.ar"))
    assert 1 / found.period_s == pytest.approx(500, abs=3 * 500**2 * found.period_sigma_s)
    assert found.telescope == "MeerKAT"


def drifting(times_s, error_hz, noise=1.0, seed=0, **primary):
    """An archive of 30 s rows, folded at 100 Hz, of a pulsar that is faster by `error_hz`."""
    periods = np.full(len(times_s), 0.01)
    delays = builders.DELAY_S * 30 * (builders.BAND**-2 - 1400**-2) / 0.01
    cube = builders.pulse(64, delays - error_hz * times_s[:, None])[:, None]
    cube = cube + np.random.default_rng(seed).normal(0, noise, cube.shape)
    columns = {"OFFS_SUB": times_s, "TSUBINT": np.full(len(times_s), 30.0)}
    return builders.psrfits(cube, builders.BAND, periods, columns=columns, primary=primary)


@pytest.mark.parametrize("gap_s", [0, 300, 3000, 20_000, 86_400])
def test_scans_that_psradd_has_joined_keep_their_snr_and_give_an_honest_error(psrchive, gap_s, tmp_path):
    error_hz, times = 0.25 / 480, np.arange(16) * 30 + 15.0
    for scan, start_s in enumerate((0, 480 + gap_s)):
        (tmp_path / f"{scan}.ar").write_bytes(drifting(times + start_s, error_hz, seed=scan))
    psrchive("psradd", "-o", tmp_path / "joined.ar", tmp_path / "1.ar", tmp_path / "0.ar")
    joined, alone = refine(read(tmp_path / "joined.ar")), refine(read(tmp_path / "0.ar"))
    assert joined.duration_s == pytest.approx(960 + gap_s)
    assert joined.snr > 1.25 * alone.snr
    assert 1 / joined.period_s == pytest.approx(100 + error_hz, abs=3 * 100**2 * joined.period_sigma_s)
    assert joined.period_sigma_s < alone.period_sigma_s


def test_rows_out_of_order_are_sorted_and_rows_with_no_times_follow_each_other():
    times = np.arange(16) * 30 + 15.0
    shuffled = refine(parse(drifting(np.random.default_rng(0).permutation(times), 1e-3, noise=0.1), "a.ar"))
    assert 1 / shuffled.period_s == pytest.approx(100.001, abs=1e-5)
    timeless = parse(drifting(0 * times, 0), "a.ar")
    assert timeless.duration_s == 480 and np.allclose(timeless.spans.mean(axis=1), times / 480)


def test_an_observation_starts_with_its_first_row():
    late = parse(drifting(np.arange(16) * 30 + 7215.0, 0), "a.ar")
    assert (late.mjd, late.duration_s) == (pytest.approx(60000.5 + 7200 / 86_400, abs=1e-9), 480)


def test_prepfolds_own_correction_leaves_no_bias_in_the_period():
    """It moves each row as its start should, whereas a row's pulse is that of its middle."""
    times, f1 = np.arange(16) * 10 + 5.0, 2e-4
    rows = builders.pulse(256, -f1 * times**2 / 2, 0.01) + np.random.default_rng(0).normal(0, 0.02, (16, 256))
    found = refine(parse(builders.pfd(rows[:, None], topo=(0, 0.1, -f1 / 100, 0)), "a.pfd"))
    assert 1 / found.period_s == pytest.approx(10 + 80 * f1, abs=0.01 / 160)


def test_an_injected_pulsar_drifts_through_its_hosts_gaps_as_a_real_one_would(data):
    host = read(data / "awkward/gap/deleted.ar")
    injector = Injector(
        Population(snr=(25, 30), period_s=(0.03, 0.1), variable=False, harmonics=False, rough_share=1), 0
    )
    errors = []
    for number in range(12):
        injected, (_, period_s, *_) = injector.inject(host, number)
        assert np.array_equal(injected.spans, host.spans)
        found = refine(injected)
        errors.append(abs(found.period_s - period_s) / (found.period_sigma_s or np.nan))
    assert np.nanmedian(errors) < 1.5
