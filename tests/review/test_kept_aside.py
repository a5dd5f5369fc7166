"""No export destroys what someone has typed into an earlier one."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from xxhash import xxh3_128_hexdigest

from psrvote.written import DIGESTS, written_in


def kept_in(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*-annotated-*")}


def edit(path):
    path.write_bytes(text := path.read_bytes().replace(b"1", b"7", 1))
    return text


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize(
    ("kind", "patterns"), [("par", ["refold.txt"]), ("candyjar", ["candidates.csv", "paths.csv", "metafiles/*"])]
)
def test_a_second_export_keeps_the_changed_files_of_a_folder(field, psrvote, tmp_path, kind, patterns, has_record):
    psrvote("export", field / "run", "--out", tmp_path / "first", "--format", kind, "--min-votes", 10)
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    files = [next(folder.glob(pattern)) for pattern in patterns]
    originals = [path.read_bytes() for path in files]
    edited = {f"{path.stem}-annotated-1{path.suffix}": edit(path) for path in files}
    if not has_record:  # As release 0.2.0 left it.
        (folder / DIGESTS).unlink()
    psrvote("export", field / "run", "--out", folder, "--format", kind, "--min-votes", 10)
    assert kept_in(folder) == edited
    assert files[0].read_bytes() == originals[0]


def test_a_folder_that_nobody_has_changed_is_replaced_without_copies(field, psrvote, tmp_path):
    for min_votes in 10, 0:
        psrvote("export", field / "run", "--out", tmp_path, "--format", "candyjar", "--min-votes", min_votes)
    assert len((tmp_path / "candidates.csv").read_text().splitlines()) == 29 and not kept_in(tmp_path)


@pytest.mark.parametrize("kind", ["par", "candyjar"])
def test_a_file_or_a_folder_of_other_files_is_refused(field, psrvote, tmp_path, kind):
    (tmp_path / "mine").write_text("mine")
    assert "holds other files" in psrvote("export", field / "run", "--out", tmp_path, "--format", kind, status=2)
    assert "where a folder" in psrvote("export", field / "run", "--out", tmp_path / "mine", "--format", kind, status=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["all.csv", "clfresult.txt", "pics_scores.txt"])
@pytest.mark.parametrize("second", ["the same run", "another run", "a read-only run"])
def test_a_changed_table_is_kept_and_an_unchanged_one_is_not(run, psrvote, tmp_path, monkeypatch, caplog, name, second):
    (folder := tmp_path / "exports").mkdir()
    other = shutil.copytree(run, tmp_path / "other") if second == "another run" else run
    if second == "a read-only run":  # No mode stops root.
        access = os.access
        monkeypatch.setattr(
            os, "access", lambda path, *rest, **more: path != run / "store" and access(path, *rest, **more)
        )
    psrvote("export", run, "--out", table := folder / name)
    edited = {f"{table.stem}-annotated-1{table.suffix}": edit(table)}
    table.chmod(0o600)
    for min_votes in 0, 10:
        psrvote("export", other, "--out", table, "--min-votes", min_votes)
    assert kept_in(folder) == edited and f"is kept as {next(iter(edited))}" in caplog.text
    assert table.stat().st_mode & 0o777 == 0o600
    record, key = (folder / DIGESTS, name) if "read-only" in second else (other / "store" / "exports.json", str(table))
    assert json.loads(record.read_text()) == {key: xxh3_128_hexdigest(table.read_bytes())}


def test_a_table_with_added_columns_is_kept_too(run, psrvote, field, tmp_path):
    (tmp_path / "list.csv").write_text(f"path,sigma\n{field}/candidates/a.pfd,1\n")
    command = "export", run, "--add-to", tmp_path / "list.csv", "--out", tmp_path / "more.csv"
    psrvote(*command)
    edited = edit(tmp_path / "more.csv")
    psrvote(*command)
    assert kept_in(tmp_path) == {"more-annotated-1.csv": edited}


@pytest.mark.parametrize("kind", ["csv", "clfresult"])
def test_a_pipe_gets_the_table_and_stays_a_pipe(run, psrvote, tmp_path, kind):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as threads:
        text = threads.submit(pipe.read_bytes)
        psrvote("export", run, "--out", pipe, "--format", kind)
    assert text.result().count(b".pfd") == 28 and pipe.is_fifo()


def test_a_failed_replacement_changes_nothing_and_an_empty_file_is_not_kept(tmp_path):
    (path := tmp_path / "a.txt").write_text("mine")
    with pytest.raises(KeyError), written_in(tmp_path).replacing(path) as new:
        new.write_text("half")
        raise KeyError
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    path.write_text("")
    (tmp_path / DIGESTS).write_text("damaged")
    written_in(tmp_path).write({path: b"ours"})
    assert path.read_text() == "ours" and not kept_in(tmp_path)
