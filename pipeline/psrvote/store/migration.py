"""From a run of format 1, as release 0.1.0 left it, to today's.

Format 1 kept each block as zarr groups in zip files, a plan of the files in each batch, and for each model
a table.json that said which rows counted. None of it is changed here.
"""

import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from zarr.storage import ZipStore

from psrvote.columns import as_array, as_column, with_columns
from psrvote.formats import ids
from psrvote.inputs.files import END, FILES, is_archive_name
from psrvote.inputs.scored import Kind, Scored
from psrvote.inputs.tables import is_table_name
from psrvote.nets.loading import shipped_images
from psrvote.sifting import load_catalogue
from psrvote.sifting.stage import sift
from psrvote.store.block import Block
from psrvote.store.chunk import chunks_of
from psrvote.store.folder import FORMAT_VERSION, RunFolder
from psrvote.store.pieces import as_pieces, compare, spool
from psrvote.store.plan import WANTED, Inputs, Plan
from psrvote.store.record import ScoreColumns, Tally, read_json
from psrvote.store.reduce import Reduction, here
from psrvote.store.variables import of_model
from psrvote.store.voting import vote


def migrate(old: RunFolder, new: RunFolder) -> None:
    """Make a store for each set of scores. `new` is the run itself, or an empty folder."""
    latest = read_json(old.private / "table.json", dict)
    finished = sorted(old.private.glob("votes/*/table.json"), key=os.path.getmtime)
    tables = {table["model"]: table for path in finished if (table := read_json(path, dict))}
    if latest:
        tables.pop(latest["model"], None)
        tables[latest["model"]] = latest
    new.create(1)
    for stale in *new.stores(), new.blocks:  # Of a migration that was cut short.
        shutil.rmtree(stale)
    new.blocks.mkdir()
    by_scores = {table["scores"]: table for table in tables.values()}
    for key, table in by_scores.items():
        is_latest = table["model"] == list(tables)[-1]
        selection = read_json(old.private / "selection.json", dict) if is_latest else None
        alike = {model: each for model, each in tables.items() if each["scores"] == key}
        _migrate_scores(old, new, alike, selection, None if is_latest else f"candidates-{key}.zarr")
    new.create(FORMAT_VERSION)


def _migrate_scores(old: RunFolder, new: RunFolder, tables: dict[str, Any], selection: Any, name: str | None) -> None:
    table, work = list(tables.values())[-1], new.new_work_folder()
    score_set, _, version = table["scores"].rpartition("-")[0].rpartition("-")
    scores = ScoreColumns(score_set or None, int(version) if score_set else None, table["columns"])
    blocks = list(_blocks(old, new, scores, tables))

    left_out = {entry["batch"]: entry["left_out"] for entry in table["entries"]}
    left_out = {batch["name"]: batch["left_out"] for batch in selection["batches"]} if selection else left_out
    selected = (_files(old, *each) for each in left_out.items())
    # Only a batch's first path is kept until its turn comes.
    firsts = [(each["path"][0].as_py(), batch) for each, batch in zip(selected, left_out, strict=True) if len(each)]
    pages = ((first, partial(_files, old, batch, left_out[batch])) for first, batch in sorted(firsts))
    wanted = compare([(0, pages)])
    spool(
        work / "wanted.arrow",
        (with_columns(each.table, provisional=True).filter(each.first_of_version(each.path >= 0)) for each in wanted),
        WANTED,
    )

    tallies = {model: _tally(each) for model, each in tables.items()}
    inputs = Inputs(selection["inputs"], selection["inputs"], selection["unread"]) if selection else Inputs()
    plan = Plan(inputs, scores, 1, table["model"], tallies[table["model"]], work / "wanted.arrow")
    reduction = Reduction(plan, blocks, work)
    store = vote(reduction.store(tallies), model if (model := old.model(plan.model)).is_dir() else None, here)
    counted = sum(sum(entry["counts"]) for entry in table["entries"])
    complete = (
        table["complete"] and not store.record.unread and sum(store.record.tallies[plan.model]["counts"]) == counted
    )
    catalogues = old.kept_catalogues()
    store = sift(
        chunks_of(store), table["shortlist_votes"], load_catalogue(*catalogues) if catalogues else None
    ).add_to(store)
    reduction.commit(store.changed(migrated=True, timings=table["timings"], complete=complete), new, name)
    shutil.rmtree(work)


def _tally(table: dict[str, Any]) -> Tally:
    images = table["provenance"]["images"] if any(entry["images"] for entry in table["entries"]) else "none"
    counts = [0] * (table["nets"] + 1)
    return Tally(counts=counts, shortlist_votes=table["shortlist_votes"], images=images, provenance=table["provenance"])


def _blocks(old: RunFolder, new: RunFolder, scores: ScoreColumns, tables: dict[str, Any]) -> Iterator[Block]:
    """A slice of an archive starts and stops at a byte, and a part of a stream at the part's number."""
    folder = old.private / "scores" / next(iter(tables.values()))["scores"]
    for name in sorted(path.name.removesuffix(".scores.json") for path in folder.glob("*.scores.json")):
        generation, number, checksum, *rest = name.split("-")
        receipt, files = (
            read_json(folder / f"{name}.scores.json", dict),
            _files(old, f"{generation}-{number}-{checksum}"),
        )
        if (
            not receipt
            or len(files) <= len(receipt["missing"])
            or (rows := _rows(old, folder, name, list(tables))) is None
        ):
            continue
        rows, part = rows.filter(~np.isin(rows["file"], receipt["missing"])), int(rest[0]) if rest else 0
        start = as_array(files["start"]) + part
        stop = np.where(as_array(files["stop"]) > 0, files["stop"], END if receipt["last"] else part + 1)
        # It took an archive that was cut short for one rejected file.
        rejected = set(rows["path"].filter(as_array(rows["kind"]) == Kind.REJECTED).to_pylist())
        cut = [path in rejected and is_archive_name(os.fsdecode(path)) for path in files["path"].to_pylist()]
        pieces = as_pieces(
            files,
            start=start,
            stop=np.where(cut, start + 1, stop),
            entries=np.bincount(rows["file"], minlength=len(files)),
            scores=len(scores.names),
            scored_ns=int(generation),
            provisional=True,
        ).filter(~np.isin(np.arange(len(files)), receipt["missing"]))
        # Each row keeps an id of its own, so that the table stays as it was.
        places = zip(rows["path"].to_pylist(), range(len(rows)), as_array(rows["scores"]), strict=True)
        made_up = ids.ids_of(
            (b"%s %d %d %s" % (path, part, at, row.tobytes()) for path, at, row in places), ids.PROVISIONAL
        )
        rows = with_columns(
            rows, id=pa.array(made_up, pa.string()), from_table=is_table_name(os.fsdecode(files["path"][0].as_py()))
        )
        yield Block.write(new.blocks, pieces, rows, scores, shipped_images().fingerprint)


def _rows(old: RunFolder, folder: Path, name: str, models: list[str]) -> pa.Table | None:
    """A block's candidates and rejections, in the order of their files. None if its scores are damaged."""
    if not (block := _arrays(folder / f"{name}.scores.zarr.zip")):
        return None
    paths, rejected, reasons = (
        block[each].tobytes().split(b"\0")[:-1] for each in ("paths", "rejected_paths", "rejected_reasons")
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
        return FILES.empty_table()
    bits = int(left_out, 16).to_bytes(max(len(left_out), len(files) // 8 + 1), "little")
    return files.filter(np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little")[: len(files)] == 0)
