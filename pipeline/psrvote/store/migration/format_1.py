"""Format 1, as release 0.1.0 left it.

It kept each block as zarr groups in zip files, a plan of the files in each batch, and for each model a table.json that
said which rows counted. It had no ids, and did not refine.
"""

import os
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from zarr.storage import ZipStore

from psrvote.columns import as_array, as_column, with_columns
from psrvote.formats.ids import ids_of
from psrvote.inputs.files import END, FILE_SCHEMA, is_archive_name
from psrvote.inputs.scored import Kind, Scored
from psrvote.inputs.tables import holds_annotations, is_table_name
from psrvote.store.block import Block
from psrvote.store.folder import RESULTS, RunFolder
from psrvote.store.migration.old_run import OldCommand, OldRun
from psrvote.store.record import Inputs, ScoreColumns, Tally, read_json
from psrvote.store.variables import of_model
from psrvote.written import WrittenFiles

Json = dict[str, Any]

_ID_PREFIX = "v1"
"""Begins the ids that its candidates are given. No id that comes from a file's content has the digit 1."""

_NO_FILES = FILE_SCHEMA.empty_table()

_IMAGE_NETS = "c8e41653e8bf5a2f"
"""The fingerprint of those that came with this format."""


def read_run(folder: RunFolder, new: RunFolder) -> OldRun:
    """It has a command for each set of scores."""
    finished = sorted(folder.private.glob("votes/*/table.json"), key=os.path.getmtime)
    by_model: dict[str, Json] = {}
    for path in *finished, folder.private / "table.json":
        if table := read_json(path, dict):
            by_model.pop(table["model"], None)
            by_model[table["model"]] = table
    by_scores: dict[str, dict[str, Json]] = {}
    for model, table in by_model.items():
        by_scores[table["scores"]] = by_scores.pop(table["scores"], {}) | {model: table}

    commands, blocks = [], list[Block]()
    for number, tables in enumerate(by_scores.values(), 1):
        selection = read_json(folder.private / "selection.json", dict) if number == len(by_scores) else None
        commands.append(_command(folder, tables, selection))
        blocks += _blocks(folder, new, commands[-1].scores, tables)
    replaced = [folder.private / name for name in ("plan", "scores", "votes", "selection.json", "table.json")]
    # A migration by release 0.2.0 may have been cut short.
    return OldRun(commands, blocks, [*replaced, folder.path / "sifting.parquet", folder.blocks, *folder.stores()])


def note_results(folder: RunFolder, new: RunFolder) -> None:
    """Record which result files nobody has changed. Times may not survive a copy of the run, so all are kept too."""
    ended, kept = folder.private / "table.json", new.private / "results-0.1.0"
    results = [path for name in RESULTS if (path := folder.path / name).is_file() and ended.exists()]
    for path in results:
        kept.mkdir(exist_ok=True)
        shutil.copyfile(path, kept / path.name)
    unchanged = [path for path in results if path.stat().st_mtime <= ended.stat().st_mtime]
    WrittenFiles(new.result_digests, folder.path).adopt(path for path in unchanged if not holds_annotations(path))


def _command(folder: RunFolder, tables: dict[str, Json], selection: Json | None) -> OldCommand:
    table = list(tables.values())[-1]
    score_set, _, version = table["scores"].rpartition("-")[0].rpartition("-")
    if selection:
        left_out = {batch["name"]: batch["left_out"] for batch in selection["batches"]}
        inputs = Inputs(selection["inputs"], selection["inputs"], unlisted=selection["unread"])
    else:
        left_out = {entry["batch"]: entry["left_out"] for entry in table["entries"]}
        inputs = Inputs()
    return OldCommand(
        ScoreColumns(score_set or None, int(version) if score_set else None, table["columns"]),
        table["model"],
        {model: _tally(theirs) for model, theirs in tables.items()},
        inputs,
        (_files(folder, batch, bits) for batch, bits in left_out.items()),
        table["timings"],
        table["complete"],
        sum(sum(entry["counts"]) for entry in table["entries"]),
    )


def _tally(table: Json) -> Tally:
    images = table["provenance"]["images"] if any(entry["images"] for entry in table["entries"]) else "none"
    counts = [0] * (table["nets"] + 1)
    return Tally(counts=counts, shortlist_votes=table["shortlist_votes"], images=images, provenance=table["provenance"])


def _blocks(old: RunFolder, new: RunFolder, scores: ScoreColumns, tables: dict[str, Json]) -> Iterator[Block]:
    folder = old.private / "scores" / next(iter(tables.values()))["scores"]
    names = sorted(path.name.removesuffix(".scores.json") for path in folder.glob("*.scores.json"))
    overlapping = _overlapping(old, folder, names)
    for name in names:
        pieces, rows = _pieces(old, folder, name), _rows(old, folder, name, list(tables))
        pieces = pieces.filter([(name, file) not in overlapping for file in pieces["file"].to_pylist()])
        if rows is None or not len(pieces):
            continue
        rows = rows.filter(np.isin(rows["file"], pieces["file"]))
        # It took an archive that was cut short for one rejected file.
        rejected = set(rows["path"].filter(as_array(rows["kind"]) == Kind.REJECTED).to_pylist())
        is_cut = [path in rejected and is_archive_name(os.fsdecode(path)) for path in pieces["path"].to_pylist()]
        pieces = with_columns(
            pieces,
            stop=np.where(is_cut, as_array(pieces["start"]) + 1, pieces["stop"]),
            entries=np.bincount(rows["file"], minlength=pieces["file"][-1].as_py() + 1)[as_array(pieces["file"])],
            score_count=len(scores.names),
            outdated=True,
        )
        from_table = is_table_name(os.fsdecode(pieces["path"][0].as_py()))
        stand_in = as_array(rows["kind"]) == Kind.CANDIDATE
        rows = with_columns(rows, id=_made_up_ids(rows, _part_of(name)), from_table=from_table, stand_in=stand_in)
        yield Block.write(new.blocks, pieces, rows, scores, _IMAGE_NETS)


def _part_of(name: str) -> int:
    """A block is named by its batch and, if that was a stream, by its number in it."""
    return int(name.split("-")[3]) if name.count("-") > 2 else 0


def _pieces(old: RunFolder, folder: Path, name: str) -> pa.Table:
    """A block's files with their number, `file`. An archive's slice is counted in bytes, and a stream in parts."""
    receipt, part = read_json(folder / f"{name}.scores.json", dict), _part_of(name)
    files = _files(old, "-".join(name.split("-")[:3])) if receipt else _NO_FILES
    if not receipt or not len(files):
        return with_columns(files, file=np.empty(0, np.int64))
    stop = np.where(as_array(files["stop"]) > 0, files["stop"], END if receipt["last"] else part + 1)
    files = with_columns(files, file=np.arange(len(files)), start=as_array(files["start"]) + part, stop=stop)
    return files.filter(~np.isin(files["file"], receipt["missing"]))


def _overlapping(old: RunFolder, folder: Path, names: list[str]) -> set[tuple[str, int]]:
    """The block and file of each piece that begins inside another. Not counted in entries, it cannot be trimmed."""
    by_version = defaultdict(list)
    for name in names:
        pieces = _pieces(old, folder, name)
        in_part = (as_array(pieces["start"]) > 0) | (as_array(pieces["stop"]) < END)
        for piece in pieces.filter(in_part).to_pylist():
            version = piece["path"], piece["size"], piece["mtime_ns"]
            by_version[version].append((piece["start"], -piece["stop"], name, piece["file"]))
    overlapping = set()
    for parts in by_version.values():
        reached = 0
        for start, negative_stop, name, file in sorted(parts):
            if start < reached:
                overlapping.add((name, file))
            else:
                reached = -negative_stop
    return overlapping


def _made_up_ids(rows: pa.Table, part: int) -> pa.Array:
    """Each row gets one of its own, so that the table stays as it was."""
    places = zip(rows["path"].to_pylist(), range(len(rows)), as_array(rows["scores"]), strict=True)
    ids = ids_of(b"%s %d %d %s" % (path, part, place, scores.tobytes()) for path, place, scores in places)
    return pa.array([_ID_PREFIX + id_[len(_ID_PREFIX) :] for id_ in ids.to_pylist()], pa.string())


def _rows(old: RunFolder, folder: Path, name: str, models: list[str]) -> pa.Table | None:
    """A block's candidates and rejections, in the order of their files. None if its scores are damaged."""
    if not (block := _arrays(folder / f"{name}.scores.zarr.zip")):
        return None
    paths, rejected, reasons = (
        block[array].tobytes().split(b"\0")[:-1] for array in ("paths", "rejected_paths", "rejected_reasons")
    )

    def padded(array: np.ndarray) -> np.ndarray:
        return np.concatenate([array, np.zeros((len(rejected), *array.shape[1:]), array.dtype)])

    facts = dict(zip(block["fact_names"], padded(block["facts"]).T.copy(), strict=True))
    facts = {"file_period_s": facts["period_s"], "file_dm": facts["dm"]} | facts  # Release 0.1.0 did not refine.
    kept = _arrays(folder / f"{name}.panels.zarr.zip")
    panels = dict(zip(kept["rows"].tolist(), map(np.ndarray.tobytes, kept["panels"]), strict=True)) if kept else {}
    count = len(paths) + len(rejected)
    entries = {
        "path": paths + rejected,
        "id": [""] * count,
        "kind": [Kind.CANDIDATE] * len(paths) + [Kind.REJECTED] * len(rejected),
        "reason": [b""] * len(paths) + reasons,
        "file": np.append(block["sources"], block["rejected_sources"]),
        "position": np.zeros(count, np.int64),
    }
    table = Scored.of(entries, padded(block["scores"]), facts, list(map(panels.get, range(count)))).table
    images = np.full(len(paths), np.nan, np.float32)
    for model in models:
        if votes := _arrays(old.private / "votes" / model / f"{name}.votes.zarr.zip"):
            table = table.append_column(of_model("outputs", model), as_column(padded(votes["outputs"])))
        if opinion := _arrays(old.private / "votes" / model / f"{name}.images.zarr.zip"):
            images = np.fmax(images, opinion["image_probability"])
    return with_columns(table, image_probability=padded(images)).take(np.argsort(entries["file"], kind="stable"))


def _arrays(path: Path) -> dict[str, Any]:
    """None of them if the object is missing or damaged."""
    if not zipfile.is_zipfile(path):
        return {}
    with suppress(zipfile.BadZipFile, ValueError), ZipStore(path, mode="r") as store:
        arrays = dict(zarr.open_group(store, mode="r").arrays())
        names = {"fact_names": arrays["facts"].attrs["columns"]} if "facts" in arrays else {}
        return {name: array[...] for name, array in arrays.items()} | names
    return {}


def _files(old: RunFolder, batch: str, left_out: str = "0") -> pa.Table:
    """Those of a batch, but for the bits of a hexadecimal number. A damaged batch has none."""
    try:
        files = pq.ParquetFile(old.private / "plan" / f"{batch}.parquet").read()
    except (FileNotFoundError, pa.ArrowInvalid):
        return _NO_FILES
    bits = int(left_out, 16).to_bytes(max(len(left_out), len(files) // 8 + 1), "little")
    return files.filter(np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little")[: len(files)] == 0)
