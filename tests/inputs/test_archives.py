import io
import shutil
import subprocess
import tarfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psrvote.errors import BadCandidate
from psrvote.inputs.archives import members, slices
from psrvote.inputs.source import Source

FILES = {"a.pfd": b"A" * 700, "notes.txt": bytes(5000), f"{'deep/' * 30}é.phcx": b"B" * 512, "c.pfd": b""}
WANTED = [(f"/x/{name}", data) for name, data in FILES.items() if name != "notes.txt"]


def packed(files, mode="w", **options):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode, **options) as tar:
        for name, data in files:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def unpacked(data, **where):
    return list(members(io.BytesIO(data), Source("/x", len(data), 0, **where)))


@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_every_dialect_and_compression_gives_the_candidates(dialect, mode):
    assert unpacked(packed(FILES.items(), mode, format=dialect)) == WANTED


def test_zstandard_too():
    assert unpacked(pa.compress(packed(FILES.items()), "zstd", asbytes=True)) == WANTED


def test_archives_joined_by_cat_are_read_to_the_end():
    assert unpacked(packed(FILES.items()) + packed([("d.pfd", b"D")])) == [*WANTED, ("/x/d.pfd", b"D")]


def test_a_copy_counts_once_and_a_new_version_is_not_lost():
    files = [("a.pfd", b"1"), ("./a.pfd", b"1"), ("a.pfd", b"2")]
    assert unpacked(packed(files)) == [("/x/a.pfd", b"1"), ("/x/~2/a.pfd", b"2")]


def test_an_unfinished_copy_that_ends_in_zeros_says_so():
    *whole, (_, fault) = unpacked(packed(FILES.items())[:1536] + bytes(2 << 20))
    assert whole == WANTED[:1] and str(fault).startswith("truncated")


def test_links_and_inner_archives_made_by_gnu_tar_are_rejected_by_name(tmp_path):
    if not shutil.which("tar"):
        pytest.skip("tar is not installed")
    (tmp_path / "a.pfd").write_bytes(b"A")
    (tmp_path / "b.pfd").symlink_to("a.pfd")
    (tmp_path / "c.tar").touch()
    data = subprocess.run(
        ["tar", "cf", "-", "a.pfd", "a.pfd", "b.pfd", "c.tar"], cwd=tmp_path, capture_output=True
    ).stdout
    first, link, inner = unpacked(data)
    assert first == ("/x/a.pfd", b"A") and "link to a.pfd" in str(link[1]) and "inside an archive" in str(inner[1])


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
@given(st.floats(0, 1, exclude_max=True))
def test_an_archive_cut_anywhere_gives_whole_members_and_then_says_so(mode, share):
    data = packed(FILES.items(), mode)
    *whole, (path, fault) = unpacked(data[: int(share * len(data.rstrip(b"\0")))])
    assert whole == WANTED[: len(whole)]
    assert path == "/x" and isinstance(fault, BadCandidate)


@given(st.integers(0, 511), st.integers(1, 255))
def test_a_damaged_header_is_never_taken_for_the_end(place, flip):
    data = bytearray(packed(FILES.items()))
    data[1536 + place] ^= flip
    found = unpacked(bytes(data))
    assert found == WANTED or (found[0] == WANTED[0] and str(found[1][1]).startswith("corrupt"))


@pytest.mark.parametrize("length", [1, 2, 5])
def test_slices_of_a_plain_archive_hold_each_member_once(tmp_path, length):
    (tmp_path / "a.tar").write_bytes(data := packed(FILES.items()))
    pieces = slices(Source(str(tmp_path / "a.tar"), len(data), 0), length)
    found = [unpacked(data, start=piece.start, stop=piece.stop) for piece, _ in pieces]
    assert [member for piece in found for member in piece] == WANTED
    assert list(map(len, found)) == [count for _, count in pieces]
