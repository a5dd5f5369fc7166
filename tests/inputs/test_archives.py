import bz2
import gzip
import io
import lzma
import random
import shutil
import struct
import subprocess
import tarfile
import tracemalloc
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formats import builders
from psrvote.errors import BadArchive, BadCandidate
from psrvote.inputs.archives import PassedOver, members, slices
from psrvote.inputs.files import InputFile
from running import candidates_in, exported, psrvote, rows_of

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
    return [(name, content) for name, content in found if not isinstance(content, PassedOver)]


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in files:
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
def test_every_dialect_and_compression_gives_the_candidates(dialect, mode):
    assert unpacked(packed(FILES.items(), mode, format=dialect)) == WANTED


@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_names_and_sizes_at_the_limits_of_a_header_are_those_that_were_packed(dialect):
    names = ["a" * 95 + ".phcx", "b/" + "b" * 94 + ".phcx", "é" * 47 + ".phcx", "d d.phcx", "e.phcx"]
    files = [(name, b"x" * size) for name, size in zip(names, (0, 511, 512, 513, 1), strict=True)]
    assert unpacked(packed(files, format=dialect)) == [(f"/x/{name}", data) for name, data in files]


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
            (f"{name}/{via}{path[2:]}", content) for via in ("a.tgz", "b.zip/c.tar") for path, content in WANTED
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


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def pzstd(data):
    """A frame behind one that holds its length and is to be skipped."""
    return b"\x50\x2a\x4d\x18\x04\0\0\0" + len(zstd(data)).to_bytes(4, "little") + zstd(data)


def in_streams(compress, data, count):
    step = len(data) // count + 1
    return b"".join(compress(data[at : at + step]) for at in range(0, len(data), step))


COMPRESSIONS = [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zst", zstd), ("zst", pzstd)]


def test_every_kind_of_archive_and_compressed_candidate_is_run_from_disk(tmp_path):
    seeds, expected = iter(range(1000)), set()
    (folder := tmp_path / "in").mkdir()

    def two_candidates(archive):
        expected.update(f"{folder}/{archive}/{name}" for name in ("a.pfd", "b.phcx.zst"))
        return [("a.pfd", builders.small_pfd(next(seeds))), ("b.phcx.zst", pzstd(builders.small_phcx(next(seeds))))]

    short = {"tgz": gzip.compress, "tbz2": bz2.compress, "txz": lzma.compress, "tar": bytes}
    endings = [*((f"tar.{ending}", compress) for ending, compress in COMPRESSIONS), *short.items()]
    for number, (ending, compress) in enumerate(endings):
        for streams in 1, 3:
            name = f"{number}-{streams}.{ending}"
            (folder / name).write_bytes(in_streams(compress, packed(two_candidates(name)), streams))
        name = f"{number}-outer.{ending}"
        inner = compress(packed(two_candidates(f"{name}/inner.{ending}")))
        joined = compress(packed([(f"inner.{ending}", inner)])) + compress(packed(two_candidates(name)))
        (folder / name).write_bytes(joined)
    for method in zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA:
        name = f"{method}.zip"
        inner = zstd(packed(two_candidates(f"{name}/inner.tar.zst")))
        (folder / name).write_bytes(zipped([*two_candidates(name), ("inner.tar.zst", inner)], method))
    for number, (ending, compress) in enumerate(COMPRESSIONS):
        for name, streams in (f"{number}.pfd.{ending}", 1), (f"{number}-streams.pfd.{ending}", 3), (f"{number}.pfd", 1):
            (folder / name).write_bytes(in_streams(compress, builders.small_pfd(next(seeds)), streams))
            expected.add(f"{folder}/{name}")

    psrvote("run", folder, "--out", tmp_path / "run", "--images", "none")
    assert {row["path"] for row in rows_of(exported(tmp_path / "run"))} == expected
    assert not rows_of(tmp_path / "run" / "rejected.csv")


def test_a_tar_that_is_mostly_zeros_leaves_a_run_incomplete(survey, tmp_path):
    data = packed((path.name, path.read_bytes()) for path in candidates_in(survey)[:20])
    (tmp_path / "a.tar").write_bytes(zeroed(data, len(data) // 3))
    command = "run", tmp_path / "a.tar", "--out", tmp_path / "run", "--images", "none"
    assert "as an unfinished copy has" in psrvote(*command, status=1).output
    (tmp_path / "a.tar").write_bytes(data)
    psrvote(*command)
    assert len(rows_of(exported(tmp_path / "run"))) == 20


def zeroed(data, start, stop=None):
    stop = len(data) if stop is None else stop
    return data[:start] + bytes(stop - start) + data[stop:]


def twenty(blocks):
    """Members of so many blocks each, with the header."""
    return [(f"{number}.pfd", b"A" * (512 * blocks - 600)) for number in range(20)]


def is_damaged(found):
    return any(isinstance(content, BadArchive) for _, content in found)


@pytest.mark.parametrize("blocks", [3, 8, 31, 64, 4000])
@pytest.mark.parametrize("into_member", [0, 200, 600, 1024])
def test_zeros_at_the_end_or_in_the_middle_are_damage(tmp_path, blocks, into_member):
    data, size = packed(twenty(blocks)), 512 * blocks
    for stop in None, 13 * size + 700, 13 * size:
        broken = zeroed(data, 6 * size + into_member, stop)
        assert is_damaged(unpacked(broken))
        (tmp_path / "a.tar").write_bytes(broken)
        assert slices(InputFile(str(tmp_path / "a.tar"), len(data), 0), 3) is None


def test_zeros_are_damage_in_an_inner_archive_and_in_a_file_of_nothing_else():
    broken = zeroed(packed(twenty(8)), 25_000)
    assert is_damaged(unpacked(packed([("a.tar", broken)])))
    assert is_damaged(unpacked(packed([("a.tgz", gzip.compress(broken))])))
    assert is_damaged(unpacked(zipped([("a.tar", broken)]), "/x.zip"))
    assert is_damaged(unpacked(bytes(1 << 20)))
    assert unpacked(packed([])) == []


def test_zeros_that_begin_inside_a_member_are_not_taken_for_a_round_record():
    data = packed([(f"{number}.pfd", b"A" * 24_600) for number in range(19)] + [("z.pfd", b"A" * 20_000)])
    assert len(data) == 512 * 1000 and is_damaged(unpacked(zeroed(data, len(data) // 3)))


@pytest.mark.parametrize("factor", [1, 7, 20, 40, 64, 126, 200, 1000, 2048, 8192])
def test_any_usual_blocking_factor_is_read_whole_joined_and_in_slices(tmp_path, factor):
    for name, data in twenty(8):
        (tmp_path / name).write_bytes(data)
    command = ["tar", "-b", str(factor), "-cf", "-", *dict(twenty(8))]
    data = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    wanted = [(f"/x/{name}", content) for name, content in twenty(8)]
    assert unpacked(data) == wanted
    if factor != 7:  # Only at the very end is any short padding believed.
        data = packed([("first.pfd", b"F")]) + data + packed([("last.pfd", b"L")])
        wanted = [("/x/first.pfd", b"F"), *wanted, ("/x/last.pfd", b"L")]
    (tmp_path / "a.tar").write_bytes(data)
    pieces = [piece for piece, _ in slices(InputFile(str(tmp_path / "a.tar"), len(data), 0), 3)]
    found = [unpacked(data, start=piece.start, stop=piece.stop, offset=piece.offset) for piece in pieces]
    assert [member for piece in found for member in piece] == wanted


def test_gnu_tars_incremental_and_sparse_archives_lose_no_name(tmp_path):
    (tmp_path / "beam").mkdir()
    (tmp_path / "beam" / "a.pfd").write_bytes(b"A")
    with (tmp_path / "beam" / "b.pfd").open("wb") as file:
        file.truncate(1 << 20)
    (tmp_path / "beam" / "c.pfd").write_bytes(b"C")
    for option in "--incremental", "--format=posix":
        command = ["tar", option, "--sparse", "--sort=name", "-cf", "-", "beam"]
        first, (path, fault), last = unpacked(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
        assert (first, path, last) == (("/x/beam/a.pfd", b"A"), "/x/beam/b.pfd", ("/x/beam/c.pfd", b"C"))
        assert "--sparse" in str(fault)


def test_a_zip_file_that_has_lost_its_directory_is_damaged():
    inner = zipped([("a.pfd", b"A")])
    data = zipped([("first.pfd", b"F"), ("in.zip", inner), *twenty(3)], zipfile.ZIP_STORED)
    for broken in zeroed(data, 20), zeroed(data, data.index(inner) + len(inner)), data + inner:
        assert is_damaged(unpacked(broken, "/x.zip"))


def test_a_hole_in_a_zip_file_rejects_each_member_in_it():
    data = zipped(twenty(8), zipfile.ZIP_STORED)
    found = unpacked(zeroed(data, len(data) // 3, 2 * len(data) // 3), "/x.zip")
    assert len(found) == 20 and sum(isinstance(content, BadCandidate) for _, content in found) == 8


@pytest.mark.parametrize("compress", [compress for _, compress in COMPRESSIONS])
def test_a_compressed_tar_that_is_cut_or_zeroed_is_damaged(compress):
    data = in_streams(compress, packed(twenty(8)), 3)
    assert str(unpacked(data[:-5])[-1][1]).startswith("truncated")
    for start in range(0, len(data) - 20, 7):
        assert is_damaged(unpacked(zeroed(data, start))), start


@pytest.mark.parametrize("compress", [compress for _, compress in COMPRESSIONS])
def test_damage_at_the_start_of_a_second_compressed_archive_is_told(compress):
    second = compress(packed([("b.pfd", random.Random(0).randbytes(50_000))]))
    assert is_damaged(unpacked(compress(packed(FILES.items())) + zeroed(second, 3)))


def peak_bytes(data, path="/x"):
    tracemalloc.start()
    count = sum(1 for _ in members(io.BufferedReader(io.BytesIO(data)), InputFile(path, len(data), 0)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return count, peak


def test_headers_are_not_kept_and_none_may_be_huge():
    count, peak = peak_bytes(packed((f"{number}.png", b"") for number in range(5000)))
    assert count == 5000 and peak < 200_000
    huge = packed([("a.pfd", b"A"), ("b" * (2 << 20) + ".pfd", b"B")], "w:gz")
    assert str(unpacked(huge)[1][1]).startswith("corrupt: a tar header of absurd size")


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_files_member_is_inflated_a_little_at_a_time(method):
    count, peak = peak_bytes(zipped([("a.tar", packed([("a.dat", bytes(40 << 20))]))], method), "/x.zip")
    assert count == 1 and peak < 15 << 20
    understated = bytearray(zipped([("a.pfd", bytes(40 << 20))], method))
    struct.pack_into("<I", understated, understated.rindex(b"PK\1\2") + 24, 1000)
    assert peak_bytes(understated, "/x.zip")[1] < 15 << 20
    assert "Bad CRC" in str(unpacked(understated, "/x.zip")[0][1])


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_damage_to_any_byte_of_a_zipped_member_costs_that_member_at_most(method):
    data = zipped(FILES.items(), method)
    assert unpacked(data, "/x.zip") == [(name.replace("/x", "/x.zip"), content) for name, content in WANTED]
    rejected = 0
    for at in range(35, data.index(b"PK\3\4", 1)):
        (_, first), *others = unpacked(data[:at] + bytes([data[at] ^ 255]) + data[at + 1 :], "/x.zip")
        assert first == FILES["a.pfd"] or isinstance(first, BadCandidate)
        assert [content for _, content in others] == [content for _, content in WANTED[1:]]
        rejected += isinstance(first, BadCandidate)
    assert rejected > 10


def test_lzma_in_a_zip_file_needs_no_end_mark():
    content = random.Random(0).randbytes(20_000)
    data = bytearray(zipped([("a.pfd", content)], zipfile.ZIP_LZMA))
    at = data.rindex(b"PK\1\2") + 20
    struct.pack_into("<I", data, at, struct.unpack_from("<I", data, at)[0] - 2)  # The mark is cut short.
    assert unpacked(data, "/x.zip") == [("/x.zip/a.pfd", content)]
