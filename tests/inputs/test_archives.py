import io
import shutil
import subprocess
import tarfile
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psrvote.errors import BadArchive, BadCandidate
from psrvote.inputs.archives import PassedOver, members, slices
from psrvote.inputs.files import InputFile

FILES = {"a.pfd": b"A" * 700, "notes.txt": bytes(5000), f"{'deep/' * 30}é.phcx": b"B" * 512, "c.pfd": b""}
WANTED = [(f"/x/{name}", data) for name, data in FILES.items() if name != "notes.txt"]


def packed(files, mode="w", **options):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode, **options) as tar:
        for name, data in files:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def unpacked(data, path="/x", **where):
    found = members(io.BufferedReader(io.BytesIO(data)), InputFile(path, len(data), 0, **where))
    return [each for each in found if not isinstance(each[1], PassedOver)]


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in files:
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_every_dialect_and_compression_gives_the_candidates(dialect, mode):
    assert unpacked(packed(FILES.items(), mode, format=dialect)) == WANTED


def test_zstandard_too():
    assert unpacked(pa.compress(packed(FILES.items()), "zstd", asbytes=True)) == WANTED


def test_archives_joined_by_cat_are_read_to_the_end():
    assert unpacked(packed(FILES.items()) + packed([("d.pfd", b"D")])) == [*WANTED, ("/x/d.pfd", b"D")]


def test_no_version_of_a_name_is_lost():
    assert unpacked(packed([("a.pfd", b"1"), ("./a.pfd", b"2")])) == [("/x/a.pfd", b"1"), ("/x/~2/a.pfd", b"2")]


def test_zip_files_and_archives_inside_archives_are_read():
    inner = [("a.tgz", packed(FILES.items(), "w:gz")), ("b.zip", zipped([("c.tar", packed(FILES.items()))]))]
    for data, name in (packed(inner), "/x"), (zipped(inner), "/x.zip"):
        assert unpacked(data, name) == [
            (f"{name}/{via}{path[2:]}", each) for via in ("a.tgz", "b.zip/c.tar") for path, each in WANTED
        ]


def test_a_damaged_inner_archive_costs_the_outer_one_nothing():
    (path, fault), sound = unpacked(packed([("a.tar", packed(FILES.items())[:600]), ("b.pfd", b"B")]))
    assert (path, type(fault), sound) == ("/x/a.tar", BadArchive, ("/x/b.pfd", b"B"))


def test_nesting_has_a_limit():
    data = packed([("a.pfd", b"A")])
    for _ in range(3):
        data = packed([("in.tar", data)])
    assert unpacked(data)[0][1] == b"A"
    assert str(unpacked(packed([("in.tar", data)]))[0][1]).startswith("oversized")


def test_a_damaged_member_of_a_zip_file_is_rejected_alone():
    data = zipped([("a.pfd", b"A" * 99), ("b.pfd", b"B")], zipfile.ZIP_STORED).replace(b"AAAA", b"AAZA", 1)
    (_, fault), sound = unpacked(data, "/x.zip")
    assert (type(fault), sound) == (BadCandidate, ("/x.zip/b.pfd", b"B"))


@given(st.integers(0, 6), st.integers(1, 6))
def test_any_stretch_of_entries_is_that_stretch_of_them_all(start, length):
    data = packed([("z.pfd", b"Z"), ("a.tar", packed(FILES.items())), ("y.pfd", b"Y")], "w:gz")
    every, some = (
        list(members(io.BufferedReader(io.BytesIO(data)), InputFile("/x", len(data), 0, 0, *where)))
        for where in ((), (start, start + length))
    )
    assert some == every[start : start + length] and len(every) == 6


def test_an_unfinished_copy_that_ends_in_zeros_says_so():
    *whole, (_, fault) = unpacked(packed(FILES.items())[:1536] + bytes(2 << 20))
    assert whole == WANTED[:1] and str(fault).startswith("truncated")


def test_links_made_by_gnu_tar_are_rejected_by_name(tmp_path):
    if not shutil.which("tar"):
        pytest.skip("tar is not installed")
    (tmp_path / "a.pfd").write_bytes(b"A")
    (tmp_path / "b.pfd").symlink_to("a.pfd")
    data = subprocess.run(["tar", "cf", "-", "a.pfd", "a.pfd", "b.pfd"], cwd=tmp_path, capture_output=True).stdout
    first, link = unpacked(data)
    assert first == ("/x/a.pfd", b"A") and "link to a.pfd" in str(link[1])


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
@given(st.floats(0, 1, exclude_max=True))
def test_an_archive_cut_anywhere_gives_whole_members_and_then_says_so(mode, share):
    data = packed(FILES.items(), mode)
    *whole, (path, fault) = unpacked(data[: int(share * len(data.rstrip(b"\0")))])
    assert whole == WANTED[: len(whole)]
    assert path == "/x" and isinstance(fault, BadArchive)


@given(st.integers(0, 511), st.integers(1, 255))
def test_a_damaged_header_is_never_taken_for_the_end(place, flip):
    data = bytearray(packed(FILES.items()))
    data[1536 + place] ^= flip
    found = unpacked(bytes(data))
    assert found == WANTED or (found[0] == WANTED[0] and str(found[1][1]).startswith("corrupt"))


@pytest.mark.parametrize("length", [1, 2, 5])
def test_slices_of_a_plain_archive_hold_each_member_once(tmp_path, length):
    (tmp_path / "a.tar").write_bytes(data := packed(FILES.items()))
    pieces = slices(InputFile(str(tmp_path / "a.tar"), len(data), 0), length)
    found = [unpacked(data, start=piece.start, stop=piece.stop, offset=piece.offset) for piece, _ in pieces]
    assert [member for piece in found for member in piece] == WANTED
    assert list(map(len, found)) == [count for _, count in pieces]
