"""What all formats share: names, gzip and sizes."""

import gzip
import pickle
import tracemalloc
import zlib
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formats import builders
from psrvote import BadCandidate
from psrvote.formats import is_candidate_name, parse, read
from psrvote.formats.ids import id_of
from psrvote.formats.names import may_be_candidate

SAMPLES = {"a.phcx": builders.small_phcx(), "a.pfd": builders.small_pfd(), "a.ar": builders.small_psrfits()}
each_format = pytest.mark.parametrize("name", SAMPLES)


@pytest.mark.parametrize("name", ["a.phcx", "a.fil_001.PHCX.GZ", "a.pfd", "a.pfd.gz", "a.ar", "a.sf", "a.FITS"])
def test_candidates_are_known_by_their_endings(name):
    assert is_candidate_name(name)


@pytest.mark.parametrize("name", ["a.pfd.bestprof", "a.pfd.png", "a.tar", "a.tar.gz", "a.cands", "pfd"])
def test_other_files_are_not_candidates(name):
    assert not may_be_candidate(name)
    assert parse(SAMPLES["a.pfd"], name).id == parse(SAMPLES["a.pfd"], "a.pfd").id
    with pytest.raises(BadCandidate, match=r"^unsupported: in none of the formats"):
        parse(b"\x89PNG" + bytes(2000), name)


@each_format
@given(cuts=st.lists(st.integers(0, 20_000), max_size=4))
def test_any_division_into_gzip_members_gives_the_same_candidate(name, cuts):
    data, edges = SAMPLES[name], [0, *sorted(cuts), None]
    members = b"".join(gzip.compress(data[edges[i] : edges[i + 1]]) for i in range(len(cuts) + 1))
    assert np.array_equal(parse(members + bytes(7), name).subbands, parse(data, name).subbands)


def test_large_later_gzip_members_are_read_whole():
    data = builders.pfd(np.random.default_rng(0).normal(size=(32, 16, 64)))
    members = b"".join(gzip.compress(data[at : at + 100_000]) for at in range(0, len(data), 100_000))
    assert np.array_equal(parse(members, "a.pfd.gz").profile, parse(data, "a.pfd").profile)


@each_format
def test_compression_is_known_by_content_not_by_name(name):
    assert parse(SAMPLES[name], name + ".gz").period_s == parse(gzip.compress(SAMPLES[name]), name).period_s


@each_format
@pytest.mark.parametrize("content", [b"", gzip.compress(b"")], ids=["plain", "gzipped"])
def test_an_empty_file_is_rejected_as_empty(name, content):
    with pytest.raises(BadCandidate, match=r"^empty: "):
        parse(content, name)


@each_format
def test_a_file_cut_anywhere_is_rejected_as_truncated(name):
    whole = SAMPLES[name].rstrip(b"\0\n")
    for data in (whole, gzip.compress(whole)):
        for size in [*range(30, len(data), 13), *range(len(data) - 70, len(data))]:
            with pytest.raises(BadCandidate, match=r"^truncated: "):
                parse(data[:size], name)


def test_a_wrong_gzip_checksum_is_corrupt():
    data = bytearray(gzip.compress(SAMPLES["a.pfd"]))
    data[-6] ^= 1
    with pytest.raises(BadCandidate, match=r"^corrupt: bad gzip data"):
        parse(bytes(data), "a.pfd.gz")


@pytest.mark.parametrize("members", [1, 200])
def test_a_gzip_bomb_stops_at_the_limit(members):
    packer = zlib.compressobj(1, wbits=31)
    bomb = members * (b"".join(packer.compress(bytes(1 << 20)) for _ in range(200 // members)) + packer.flush())
    tracemalloc.start()
    with pytest.raises(BadCandidate, match=r"^oversized: .*32 MiB"):
        parse(bomb, "a.phcx.gz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 80 << 20


def test_endless_empty_gzip_members_are_refused():
    with pytest.raises(BadCandidate, match=r"^oversized: .*gzip members"):
        parse(gzip.compress(b"") * 100_000, "a.phcx.gz")


@each_format
def test_a_huge_file_is_refused_before_it_is_read(name, tmp_path):
    with (tmp_path / name).open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(BadCandidate, match=r"^oversized: 1,099,511,627,776 bytes"):
        read(tmp_path / name)


def test_a_missing_file_is_an_io_error_and_no_rejection(tmp_path):
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "gone.pfd")


def test_every_real_candidate_has_aligned_panels(data):
    paths = [path for path in data.rglob("*") if is_candidate_name(path.name) and path.parent.name != "damaged"]
    assert len(paths) > 100
    for path in paths:
        candidate = read(path)
        for panel in (candidate.subints, candidate.subbands):
            assert np.corrcoef(panel.sum(axis=0), candidate.profile)[0, 1] > 0.5, path


def peak_while(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    except BadCandidate as fault:
        return fault, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("filling", [b"{},", b"[],", b"1.5,"])
def test_json_of_countless_values_is_refused_unparsed(filling):
    data = b'{"params": {"ducy": 1}, "x": [' + filling * 2_000_000 + b"0]}"
    fault, peak = peak_while(parse, gzip.compress(data, 1), "a.json.gz")
    assert str(fault) == "oversized: more than 100,000 JSON values" and peak < 3 * len(data)


def test_a_formats_limit_holds_under_another_formats_name():
    with pytest.raises(BadCandidate, match=r"^oversized: .*32 MiB"):
        parse(SAMPLES["a.phcx"] + b" " * (32 << 20), "a.ar")


def test_a_cands_table_of_countless_lines_takes_little_memory():
    keys = "".join(f"#key{number} 1\n" for number in range(20_000))
    table = f"{keys}#f0_new dm_new\n100 31\n" + "xy\n" * 2_000_000
    found, peak = peak_while(parse, SAMPLES["a.ar"], "beam_00001.ar", table.encode())
    assert found.dm == 31 and peak < 20 << 20


def test_a_fits_table_of_countless_rows_takes_little_memory():
    rows = builders.fits_table("T2PREDICT", {"PREDICT": np.full(1_000_000, b" ", "S1")})
    data = builders.psrfits(np.ones((3, 1, 8, 1)) * builders.pulse(64), builders.BAND, np.zeros(3), tables=rows)
    parse(SAMPLES["a.ar"], "a.ar")
    fault, peak = peak_while(parse, data, "a.ar")
    assert str(fault).startswith("corrupt: no period") and peak < 15 << 20


def test_a_copy_of_a_candidate_keeps_the_cube_only_with_its_panels():
    for name in "a.pfd", "a.ar":
        found = parse(SAMPLES[name], name)
        assert replace(found, dm=1.0).cube is found.cube is not None
        other = replace(found, subints=found.subints + 1)
        assert other.cube is None and np.array_equal(other.profile, found.profile)
        assert np.array_equal(pickle.loads(pickle.dumps(parse(SAMPLES[name], name))).profile, found.profile)
        with pytest.raises(BadCandidate, match="phase bins"):
            replace(found, profile=np.zeros(5))
        with pytest.raises(FrozenInstanceError):
            found.profile = np.zeros(5)


@each_format
def test_every_format_gives_an_id_and_the_beam_in_its_path(name):
    found = parse(gzip.compress(SAMPLES[name]), f"/cfbf00012/{name}")
    assert (found.id, found.beam) == (id_of(SAMPLES[name]), "cfbf00012")


def test_a_position_of_zeros_is_none():
    phcx = SAMPLES["a.phcx"].replace(b"-45.25", b"0").replace(b"120.5", b"0")
    timer = builders.timer(np.ones((3, 1, 8, 1)) * builders.pulse(64), builders.BAND, builders.PERIODS)
    timer = timer[:160] + bytes(16) + timer[176:]
    files = {"a.phcx": phcx, "a.json": builders.riptide_json(np.eye(8), rajd=0, decjd=0), "a.ar": timer}
    assert [parse(data, name).ra_deg for name, data in files.items()] == [None] * 3
