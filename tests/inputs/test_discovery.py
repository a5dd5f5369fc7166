import os
import threading
import time

import pytest

from psrvote.errors import UsageError
from psrvote.inputs import discovery, waiting
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.files import MISSING
from psrvote.inputs.waiting import overlapped

NAMES = ["a-b.pfd", "a.b/x.PHCX", "a/b c/y.phcx.gz", "a/z.pfd", "a0.tar"]


@pytest.fixture
def tree(tmp_path):
    for name in (*NAMES, "a/z.pfd.bestprof", "a/plot.png", "labels.csv"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).touch()
    return tmp_path / "in"


def found(*inputs):
    return [source.path for source in Discovery(inputs)]


def test_a_folder_gives_its_candidates_in_path_order_and_counts_the_rest(tree):
    search = Discovery([tree])
    assert [source.path for source in search] == sorted(f"{tree}/{name}" for name in NAMES)
    assert search.passed_over == {".bestprof": 1, ".png": 1, ".csv": 1}


def test_a_path_given_twice_in_any_way_counts_once(tree, monkeypatch):
    monkeypatch.chdir(tree)
    (tree.parent / "list.txt").write_text(f"in/a\n{tree}/a/../a-b.pfd\n")
    assert found("a/z.pfd", tree, "./a/", "../list.txt", f"{tree}/", "a.b") == found(tree)


def test_links_are_followed_but_not_resolved_and_a_loop_ends(tree, tmp_path):
    (tmp_path / "farm").mkdir()
    (tmp_path / "farm" / "beam").symlink_to(tree / "a")
    (tree / "a" / "up").symlink_to(tmp_path / "farm")
    assert found(tmp_path / "farm") == [f"{tmp_path}/farm/beam/{name}" for name in ("b c/y.phcx.gz", "z.pfd")]


def test_what_cannot_be_reached_is_named_and_not_passed_over(tree, tmp_path):
    for name in ("disk2.01", "lost.png"):
        (tree / name).symlink_to(tmp_path / "unmounted")
    (tmp_path / "list").write_text("in\nin/gone.pfd\nin/beam9\n")
    search = Discovery([tmp_path / "list"])
    assert [file.path for file in search if file.size == MISSING] == [f"{tree}/gone.pfd"]
    assert sorted(search.unlisted) == [f"{tree}/{name}" for name in ("beam9", "disk2.01")]


def test_purged_raw_data_and_links_in_a_loop_are_passed_over(tree, tmp_path):
    links = {"raw.fil": "/purged/1", "raw": "/purged/raw.sf", "p": "q", "q": "p", "p.pfd": "p.pfd"}
    for name, target in links.items():
        (tree / name).symlink_to(target)
    search = Discovery([tree])
    assert len(list(search)) == len(NAMES) and not search.unlisted
    assert (search.passed_over["dead links"], search.passed_over["links in a loop"]) == (2, 3)


@pytest.mark.parametrize("named", ["", "0", "5/to3"])
def test_folders_that_all_link_to_each_other_are_each_walked_once(tmp_path, named):
    for number in range(12):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / f"{number}.pfd").touch()
        for other in range(12):
            (tmp_path / str(number) / f"to{other}").symlink_to(tmp_path / str(other))
    paths = found(tmp_path / named)
    assert sorted(map(os.path.basename, paths)) == sorted(f"{number}.pfd" for number in range(12))
    assert paths == sorted(paths)


def test_a_link_beside_its_folder_changes_no_path(tree):
    before = found(tree)
    (tree / "0-latest").symlink_to("a")
    for inputs in [tree], [tree / "0-latest", tree]:
        search = Discovery(inputs)
        assert [file.path for file in search] == before
        assert search.same_folders == {f"{tree}/0-latest": f"{tree}/a"}


def test_dots_after_a_link_lead_out_of_its_target(tree, tmp_path):
    (tmp_path / "link").symlink_to(tree / "a")
    (tmp_path / "a.b").mkdir()
    (tmp_path / "list").write_text("link/b c/../../a.b\n")
    assert found(f"{tmp_path}/link/../a.b") == found(tmp_path / "list") == [f"{tree}/a.b/x.PHCX"]


def test_a_listed_name_may_begin_with_a_hash(tree):
    (tree / "#1.pfd").touch()
    (tree / "list").write_text("# Tuesday\n#1.pfd\n#a-b.pfd\n")
    assert found(tree / "list") == [f"{tree}/#1.pfd"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", '\ufeff# Tuesday\r\n\r\n in/a/z.pfd \r\n"in/a/b c/y.phcx.gz"\r\nin/a/plot.png'),
        ("list.csv", "in/a/z.pfd\nin/a/b c/y.phcx.gz\n"),
        ("list.txt", "```\nin/a/z.pfd\nin/a/b c/y.phcx.gz\n```\n"),
        ("list.csv", "```csv\npath\nin/a/z.pfd\nin/a/b c/y.phcx.gz\n```"),
        ("list.csv", "# Tuesday\nin/a/z.pfd\nin/a/b c/y.phcx.gz\n"),
        ("list.csv", "path\nin/a/z.pfd\nin/a/b c/y.phcx.gz\n"),
        ("list.csv", "Label;Path\n1;in/a/z.pfd\n0;in/a/b c/y.phcx.gz\n"),
    ],
)
def test_lists_are_read_as_people_write_them(tree, name, text):
    (tree.parent / name).write_text(text)
    assert found(tree.parent / name) == found(tree / "a")


def test_a_list_from_a_pipe_starts_from_the_working_directory(tree, monkeypatch):
    monkeypatch.chdir(tree)
    reader, writer = os.pipe()
    os.write(writer, b"./a/z.pfd\n")
    os.close(writer)
    assert found(f"/dev/fd/{reader}") == [f"{tree}/a/z.pfd"]
    os.close(reader)


def test_a_list_too_long_to_sort_at_once_comes_out_the_same(tree, monkeypatch):
    (tree / "list").write_text("\n".join(3 * NAMES[::-1]))
    monkeypatch.setattr(discovery, "_SORTED_AT_ONCE", 4)
    assert found(tree / "list") == found(tree)


@pytest.mark.parametrize("content", [b"\x89PNG\0\0", b"# Input file = a.fil\n 0 1.5\n", b"x" * 100_000])
def test_a_named_file_of_no_known_kind_is_refused(tmp_path, content):
    (tmp_path / "odd").write_bytes(content)
    with pytest.raises(UsageError, match="not a candidate"):
        found(tmp_path / "odd")


def test_calls_come_back_from_the_threads_once_they_are_quick(monkeypatch):
    monkeypatch.setattr(waiting, "_FIRST_STRETCH", 10)

    def call(number):
        time.sleep(0.005) if number < 8 else None
        return threading.current_thread() is threading.main_thread()

    here = [result for _, result in overlapped(call, range(30))]
    assert not any(here[4:14]) and all(here[14:18])


def test_calls_that_wait_are_overlapped_and_stay_in_order():
    together = threading.Barrier(20, timeout=60)

    def call(number):
        time.sleep(0.005)
        if number >= 60:
            together.wait()  # It opens only if twenty calls are under way at once.
        return -number

    assert list(overlapped(call, range(80))) == [(number, -number) for number in range(80)]
