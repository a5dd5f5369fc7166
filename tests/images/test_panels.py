from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formats.builders import stretched
from psrvote.candidate import Candidate
from psrvote.images.panels import GREY_PER_SIGMA, GREY_ZERO, PULSE_COLUMN, has_structure, panel_images
from psrvote.simulate import draw


def candidate(subints, subbands=None):
    subbands = subints if subbands is None else subbands
    return Candidate(np.float32(subints), np.float32(subbands), np.zeros(subints.shape[1]), period_s=1.0)


def noise(rows, bins, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, bins))


def pulsar(rows=32, bins=128, phase=40, height=3.0):
    distance = (np.arange(bins) - phase + bins // 2) % bins - bins // 2
    return noise(rows, bins) + height * np.exp(-0.5 * (distance / 2) ** 2)


def contrast(image):
    """The pulse's column above the others, in units of their scatter."""
    profile = image.mean(axis=0)
    others = np.delete(profile, range(PULSE_COLUMN - 3, PULSE_COLUMN + 4))
    return (profile[PULSE_COLUMN] - others.mean()) / others.std()


def difference(one, other):
    return np.abs(one.astype(int) - other)


@pytest.mark.parametrize("bins", [16, 50, 64, 128, 1000, 4096])
def test_a_one_bin_pulse_keeps_its_significance_at_any_phase(bins):
    for phase in (0, 1, bins // 3, bins // 2, bins - 1):
        panel = noise(48, bins, seed=phase)
        panel[:, phase] += 15 / np.sqrt(48)
        assert all(contrast(image) > 9 for image in panel_images(candidate(panel)))


def test_a_second_narrow_pulse_is_not_skipped_over():
    for phase in range(300, 322):
        panel = noise(32, 1024)
        panel[:, 10] += 30
        panel[:, phase] += 20
        profile = panel_images(candidate(panel))[0].mean(axis=0)
        assert np.argsort(profile)[-2] in (38, 39)


@given(st.integers(0, 127))
def test_phase_wraps(turn):
    panel = pulsar(phase=0)
    turned = panel_images(candidate(np.roll(panel, turn, axis=1)))
    assert difference(turned, panel_images(candidate(panel))).max() <= 1


def test_both_panels_are_turned_alike():
    subbands = noise(16, 96, seed=1)
    subbands[3, 70:72] += 10
    images = panel_images(candidate(pulsar(bins=96, phase=50), subbands))
    assert images[1, 10].argmax() in (PULSE_COLUMN + 10, PULSE_COLUMN + 11)


def test_a_rows_gain_and_offset_change_nothing():
    panel, random = pulsar(), np.random.default_rng(2)
    stretched = (panel + random.uniform(-300, 300, (32, 1))) * 10 ** random.uniform(-20, 20, (32, 1))
    assert difference(panel_images(candidate(stretched)), panel_images(candidate(panel))).max() <= 1


@pytest.mark.parametrize("rows", [24, 200])
def test_bright_interference_does_not_swamp_the_other_rows(rows):
    panel = pulsar(rows, height=1.5)
    clean = contrast(panel_images(candidate(panel))[0])
    panel[::12] += 1e6 * np.sin(np.arange(128) * 2 * np.pi / 128 + np.arange(0, rows, 12)[:, None])
    image = panel_images(candidate(panel))[0]
    assert image.mean(axis=0).argmax() == PULSE_COLUMN
    assert contrast(image) > clean / 3


@pytest.mark.parametrize("fill", [0, 255, np.nan, np.inf])
def test_a_zapped_row_is_flat_and_leaves_the_others_as_they_were(fill):
    panel = pulsar(rows=48, height=8)
    whole = panel_images(candidate(panel))[0]
    panel[5:9] = fill
    image = panel_images(candidate(panel))[0]
    assert (image[5:9] == GREY_ZERO).all()
    assert (image[9:] == whole[9:]).all()


def test_the_first_row_stays_first():
    panel = pulsar(rows=64, height=10)
    panel[32:] = noise(32, 128, seed=3)
    column = panel_images(candidate(panel))[0, :, PULSE_COLUMN]
    assert column[:24].min() > 190 > column[24:].max()


@given(st.integers(1, 130), st.integers(1, 130), st.integers(4, 300))
def test_any_shape_fills_every_row(parts, bands, bins):
    images = panel_images(candidate(noise(parts, bins), noise(bands, bins, seed=1)))
    assert images.shape == (2, 48, 48)
    assert images.dtype == np.uint8
    assert np.sqrt(((images - float(GREY_ZERO)) ** 2).mean(axis=2)) == pytest.approx(GREY_PER_SIGMA, rel=0.15)
    assert has_structure(images).tolist() == [parts > 1, bands > 1]


def test_a_blank_candidate_gives_blank_images():
    assert (panel_images(candidate(np.zeros((8, 64)))) == GREY_ZERO).all()


def test_a_pfd_and_its_row_stretched_phcx_look_the_same():
    def as_phcx(fold):
        with np.errstate(invalid="ignore"):
            return replace(fold, subints=stretched(fold.subints), subbands=stretched(fold.subbands))

    pulsars = [replace(draw(3, index, pulsar_share=1), suffix=".pfd").candidate() for index in range(40)]
    differences = [difference(panel_images(each, False), panel_images(as_phcx(each), False)).mean() for each in pulsars]
    # Rounding to bytes can tip the balance between two boxcars that fit equally well.
    assert np.quantile(differences, 0.9) < 0.5
