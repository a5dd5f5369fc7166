import csv
from dataclasses import replace

import numpy as np
import pytest

import psrvote
from injecting import Injection, in_rows, in_scintle
from psrvote import refine
from spoiling import Change, spoilt, turns_between

DIRT = [
    Change(subband=100),
    Change(subint=100),
    Change(cells=100),
    Change(spike=1e4),
    Change(spike=-1e4),
    Change(spike=300),
    Change(nan=True),
]


def dirty(pulsar, change, seed, form="as_pfd"):
    dirt = change.interference(np.ones(pulsar.shape[:2], bool), pulsar.shape[2], np.random.default_rng(seed))
    return getattr(pulsar, form)(seed, dirt)


@pytest.mark.parametrize("change", DIRT)
@pytest.mark.parametrize("pulsar", [Injection(14), Injection(20, drift=0.5, sweep=-0.5), Injection(300, 0.02)])
def test_loud_interference_costs_a_pulsar_little(pulsar, change):
    for seed in range(10):
        assert refine(dirty(pulsar, change, seed)).snr == pytest.approx(refine(pulsar.as_pfd(seed)).snr, rel=0.2)


@pytest.mark.parametrize("change", DIRT[:-1])
def test_an_archive_is_cleaned_too(change):
    assert refine(dirty(Injection(20), change, 0, "as_psrfits")).snr == pytest.approx(20, rel=0.25)


def test_a_dispersed_spike_on_the_pulse_does_not_pass_for_the_pulsar():
    pulsar = Injection(20, 0.02)
    spike = Injection(1e4, 0.02, gains=in_rows([7])).cube(0, 30) - Injection(0).cube(0, 30)
    assert refine(pulsar.as_pfd(0, spike)).snr == pytest.approx(20, rel=0.25)


@pytest.mark.parametrize("form", ["as_pfd", "as_psrfits", "as_phcx"])
@pytest.mark.parametrize(
    "pulsar",
    [
        Injection(20),
        Injection(20, 0.3),
        Injection(3000),
        Injection(100, gains=in_rows([14, 15, 16])),
        Injection(100, gains=in_rows([3, 20])),
        Injection(1000, 0.15, gains=in_rows([8, 9])),
        Injection(100, gains=in_scintle(12, 5)),
        Injection(20, 0.1, averaged=4, shape=(32, 16, 128)),
    ],
)
def test_the_snr_is_within_a_quarter_of_the_truth(form, pulsar):
    measured = [refine(getattr(pulsar, form)(seed)).snr for seed in range(10)]
    assert np.mean(np.abs(np.divide(measured, pulsar.snr) - 1) < 0.25) >= 0.9


@pytest.mark.parametrize("form", ["as_pfd", "as_phcx"])
@pytest.mark.parametrize("pulsar", [Injection(20, 0.3, averaged=4), Injection(20, 0.1, averaged=4, shape=(32, 16, 32))])
def test_the_snr_of_a_turn_with_few_independent_samples_is_within_a_fifth_in_the_median(form, pulsar):
    measured = [refine(getattr(pulsar, form)(seed)).snr for seed in range(60)]
    assert np.median(measured) == pytest.approx(pulsar.snr, rel=0.2)


@pytest.mark.parametrize("gains", [in_rows([8, 9]), in_scintle(12, 5)])
def test_a_bright_pulsar_that_is_seldom_seen_survives_a_rough_and_dirty_fold(gains):
    pulsar = Injection(200, gains=gains, drift=0.3, sweep=0.4)
    for seed in range(5):
        candidate = pulsar.as_pfd(
            seed, 100 * np.random.default_rng(seed).normal(size=pulsar.shape) * (np.arange(16) == 12)[:, None]
        )
        assert refine(candidate).snr == pytest.approx(200, rel=0.25)


def test_a_single_bright_sub_integration_is_kept_if_there_is_nothing_else():
    assert refine(Injection(100, gains=in_rows([4], 10), shape=(10, 16, 64)).as_pfd()).snr == pytest.approx(
        100, rel=0.25
    )


def test_the_snr_of_bright_real_pulsars_is_near_their_files(data):
    bright = [
        each for each in map(psrvote.read, (data / "candidates/htru").iterdir()) if each.dm > 20 and each.snr > 490
    ]
    assert len(bright) >= 6
    for candidate in bright:
        refined = refine(candidate)
        assert refined.file_snr == candidate.snr
        # The file's S/N is that of one of its pulses, above the off-pulse level and not the mean.
        assert refined.snr / np.sqrt(refined.file_pulses) == pytest.approx(candidate.snr, rel=0.3)


@pytest.mark.parametrize(
    "change", [*DIRT, Change(drift=0.25), Change(drift=-0.5, sweep=0.5), Change(bend=0.5), Change(sweep=-0.5)]
)
def test_real_pulsars_keep_their_votes_and_their_values(data, change):
    with (data / "candidates/labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["label"] == "1" and row["path"].endswith(".pfd")]
    paths = [data / "candidates" / row["path"] for row in rows]
    found = [refine(spoilt(path, change, seed)) for seed, path in enumerate(paths)]
    assert np.mean(psrvote.load_model().vote(psrvote.score(found)).votes == 10) >= 0.95
    moves = [turns_between(each, refine(psrvote.read(path))) for each, path in zip(found, paths, strict=True)]
    assert np.mean(np.abs(np.subtract(moves, (change.drift, change.sweep))).max(axis=1) < 0.1) >= 0.9


def test_a_fold_too_bright_for_bytes_takes_its_files_snr_unless_that_is_absurd():
    candidate = Injection(50_000).as_phcx()
    own = refine(candidate).snr
    assert [refine(replace(candidate, snr=snr)).snr for snr in (50_000, -1e308, 1e308)] == [50_000, own, own]
