"""PulsarX's archives, as its own writer leaves them and as its rule says that it would."""

import csv
import shutil
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formats import builders
from formats.builders import CANDS, pulsarx
from psrvote import load_model, read, score, score_inputs
from psrvote.formats import parse
from psrvote.inputs import read_candidates
from psrvote.scores.examining import as_it_is


def test_its_own_files_reach_their_aligned_cubes_snr_before_any_refining(data):
    with (data / "formats/pulsarx/truth.csv").open() as file:
        truths = list(csv.DictReader(file))
    assert len(truths) == 4
    for truth in truths:
        found = read(data / "formats/pulsarx" / truth["file"])
        assert as_it_is(found).snr >= 0.97 * float(truth["snr_of_the_aligned_cube"]), truth["file"]
        assert (found.beam, found.acceleration_m_s2) == (
            "cfbf00123",
            pytest.approx(float(truth["acceleration_m_s2"]), abs=0.01),
        )


@given(
    bins=st.sampled_from([8, 32, 50, 64, 128]),
    period=st.floats(0.001, 5),
    dm=st.floats(0, 3000),
    acceleration=st.floats(-100, 100),
    constant=st.sampled_from([builders.DELAY_S, 4.148741601e3]),
)
def test_whatever_it_does_to_a_cube_is_undone_exactly(bins, period, dm, acceleration, constant):
    cube = 6 * builders.pulse(bins, width=0.3 / bins) + np.random.default_rng(0).normal(size=(5, 12, bins))
    profiles = parse(pulsarx(cube, period, dm, acceleration, constant), "a.ar").cube.profiles[:, ::-1] * 60
    np.testing.assert_allclose(profiles - profiles[..., :1], cube - cube[..., :1], atol=0.002)


@pytest.mark.parametrize("constant", [builders.DELAY_S, 4.148741601e3])
def test_faint_fast_accelerated_pulsars_at_high_dm_get_ten_votes(constant):
    rng, pulse = np.random.default_rng(1), builders.pulse(64, width=0.03)
    pulse = 13 * (pulse - pulse.mean()) / np.linalg.norm(pulse - pulse.mean()) / 32
    files = [
        pulsarx(pulse + rng.normal(size=(32, 32, 64)), period, dm, acceleration, constant)
        for period, dm, acceleration in [(0.002, 500, 0), (0.0016, 240, 80), (0.003, 400, -40)]
    ]
    assert load_model().vote(score(parse(data, "a.ar") for data in files)).votes.tolist() == [10] * 3


def test_a_real_table_gives_the_beam_the_acceleration_and_the_searchs_values(data, tmp_path):
    shutil.copy(next(data.glob("formats/pulsarx/*.cands")), tmp_path / "b.cands")
    (tmp_path / "b_00001.ar").write_bytes(pulsarx(np.eye(8)[None], 1 / 400, 2786))
    found = read(tmp_path / "b_00001.ar")
    assert (found.beam, found.acceleration_m_s2, found.snr) == ("cfbf00000", pytest.approx(0.032354335), 9.26046)
    assert found.extras.items() >= {"sn_fft": 84.55293, "dm_user": 2786, "f0_opt_err": 0.0000105082676}.items()


@pytest.mark.parametrize("packing", ["tar", "gztar", "zip", "inner"])
@pytest.mark.parametrize("table_first", [True, False])
def test_the_table_is_found_wherever_it_lies_in_an_archive(tmp_path, packing, table_first):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "b_00002.ar").write_bytes(builders.small_psrfits())
    (tmp_path / "in" / "b.cands").write_text(CANDS)
    with tarfile.open(packed := tmp_path / "a.tar", "w:gz" if packing == "gztar" else "w") as tar:
        for path in sorted((tmp_path / "in").iterdir(), reverse=not table_first):
            tar.add(path, f"beam/{path.name}")
    if packing in ("zip", "inner"):
        packed = shutil.make_archive(tmp_path / "z", "zip", tmp_path, "in" if packing == "zip" else "a.tar")
    ((_, found),) = read_candidates([packed])
    assert (found.dm, found.beam, found.extras["sn_fft"]) == (30.25, "cfbf00012", 20)
    assert next(score_inputs([packed])).candidates["extra_sn_fft"].to_pylist() == [20]
