from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.image import imread

from psrvote.candidate import DISPERSION, even_spans
from psrvote.show.report.cards import facts
from psrvote.show.report.curves import dm_curve, growth_curve, spin_plane
from psrvote.show.report.sheets import Pixels
from psrvote.simulate import draw
from psrvote_jobs.cli import main


def pulses(centres):
    distance = (np.arange(64) / 64 - centres[:, None] + 0.5) % 1 - 0.5
    return 5 * np.exp(-0.5 * (distance / 0.02) ** 2) + np.random.default_rng(1).normal(size=distance.shape)


def plot(*arguments):
    return CliRunner().invoke(main, ["plot", *map(str, arguments)])


@pytest.mark.parametrize("true_dm", [0, 100, 130])
def test_the_dm_curve_peaks_at_the_signals_own_dm(true_dm):
    frequencies = np.linspace(1200, 1500, 16)
    curve = dm_curve(pulses((true_dm - 100) * DISPERSION / frequencies**2 / 0.2), frequencies, 0.2, 100, snr=9)
    assert curve.trials[curve.snr.argmax()] == pytest.approx(true_dm, abs=4)
    assert np.interp(100, curve.trials, curve.snr) == pytest.approx(9)


def test_a_pulse_that_comes_later_and_later_asks_for_a_longer_period_and_a_bent_one_for_a_derivative():
    times = (np.arange(32) + 0.5) / 16 - 1
    plane = spin_plane(pulses(0.5 * times / 2 - 0.25 * times**2), even_spans(len(times)), snr=9)
    bend, drift = np.linspace(-1, 1, len(plane))[list(np.unravel_index(plane.argmax(), plane.shape))]
    assert (drift, bend) == pytest.approx((0.5, -0.25))


def test_the_snr_grows_as_the_root_of_time_until_the_pulsar_goes_off():
    subints = pulses(np.zeros(32))
    subints[16:] = np.random.default_rng(2).normal(size=(16, 64))
    curve = growth_curve(subints, even_spans(len(subints)), 0.05, snr=10)
    assert np.interp([1 / 8, 1 / 2, 1], curve.trials, curve.snr) == pytest.approx(
        [10 / 2**0.5, 10 * 2**0.5, 10], rel=0.15
    )


def test_files_of_one_name_get_a_plot_each_and_a_bad_one_is_named(field, tmp_path):
    candidates = field / "candidates"
    result = plot(
        *candidates.glob("beam0[01]/repeated.pfd"), *candidates.glob("<*"), *candidates.glob("caf*"), "--out", tmp_path
    )
    assert result.exit_code == 0
    assert "cut.pfd: truncated" in result.stderr
    assert [imread(png).std() > 0.1 for png in tmp_path.glob("*.png")] == [True] * 4


def test_a_plot_does_not_depend_on_the_one_before(field, tmp_path):
    plot(field / "candidates" / "b.pfd", "--out", tmp_path / "alone")
    plot(field / "candidates" / "a.pfd", field / "candidates" / "b.pfd", "--out", tmp_path / "after")
    assert (tmp_path / "alone" / "b.pfd.png").read_bytes() == (tmp_path / "after" / "b.pfd.png").read_bytes()


def test_a_png_has_its_phase_axes_on_white_paper(field, tmp_path):
    plot(field / "candidates" / "a.pfd", "--out", tmp_path)
    grey = imread(tmp_path / "a.pfd.png").mean(axis=2)
    under_the_panels = grey[705:740, 60:730]
    assert grey[0, 0] == 1 and 0.005 < (under_the_panels < 0.6).mean() < 0.1


@pytest.mark.parametrize(
    ("name", "line"),
    [("a.pfd", ("Votes", "10 of 10")), ("stray0.pfd", ("Votes", "0 of 10")), (None, ("Status", "not in this run"))],
)
def test_a_plot_says_what_the_run_knows_even_if_that_is_no_vote(field, tmp_path, monkeypatch, name, line):
    (stranger := tmp_path / "other.pfd").write_bytes(replace(draw(99, 0, 1), suffix=".pfd").file_bytes())
    texts = []
    monkeypatch.setattr(Pixels, "text", lambda sheet, x, y, text, *_, **__: texts.append(text))
    plot(field / "candidates" / name if name else stranger, "--out", tmp_path, "--run", field / "run")
    assert line in pairwise(texts)


@pytest.mark.parametrize(
    ("values", "name", "text"),
    [
        ({"acceleration_m_s2": 59.8, "p_dot_sigma": 1e-7}, "Acceleration", "60 ± 15 m/s²"),
        ({"acceleration_m_s2": -0.2, "p_dot_sigma": 1e-7}, "Acceleration", "0 ± 15 m/s²"),
        ({"acceleration_m_s2": 59.8}, "Acceleration", "59.8 m/s², as folded"),
        ({"p_dot": -1.234e-9, "p_dot_sigma": 5.6e-10}, "P-dot", "(-1.23 ± 0.56)e-9"),
        ({"period_sigma_s": 3.21e-5}, "Period", "2000.000 ± 0.032 ms"),
        ({"period_s": 0.00155780646881, "period_sigma_s": 5.6e-12}, "Period", "1.5578064688 ± 5.6e-09 ms"),
        ({"period_sigma_s": 0.0}, "Period", "2000 ms"),
        ({"dm": 71.0249, "dm_sigma": 0.123}, "DM", "71.02 ± 0.12 pc cm⁻³"),
    ],
)
def test_values_come_with_their_errors(values, name, text):
    assert dict(facts({"period_s": 2.0} | values))[name] == text


def test_nothing_to_draw_is_a_failure(field, tmp_path):
    assert plot(field / "candidates" / "<b>cut.pfd", "--out", tmp_path).exit_code == 1
    assert plot(tmp_path / "missing.pfd", "--out", tmp_path).exit_code == 2


@pytest.mark.parametrize(
    "name", ["fast/M5_DM29.30*", "presto/M28A*.pfd", "psrfits/J1827*", "pulsarfeaturelab/HTRU_1*_1.phcx"]
)
def test_real_files_of_every_kind_are_drawn_to_pdf(data, tmp_path, name):
    (path,) = (data / "formats").glob(name)
    assert plot(path, "--out", tmp_path, "--format", "pdf").exit_code == 0
    assert (tmp_path / f"{path.name}.pdf").read_bytes().startswith(b"%PDF")
