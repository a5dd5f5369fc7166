"""Runs of earlier formats, made into today's. Nothing outside this package knows of them.

`format_1` and `format_2` each turn an old run's files into today's blocks, and `rebuilding` reduces those into
a new run.
"""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from psrvote.errors import Damaged
from psrvote.locking import Busy, locked
from psrvote.store.folder import FORMAT_VERSION, RunFolder
from psrvote.store.record import read_json, record_fields, write_json

if TYPE_CHECKING:
    from psrvote.store.candidates import Store

Sift = Callable[["Store"], "Store"]

_log = logging.getLogger(__name__)


def is_old(folder: RunFolder) -> bool:
    return _version(folder) < FORMAT_VERSION or _migrated(folder).exists()


def migrate(folder: RunFolder, sift: Sift, elsewhere: Callable[[], Path], in_place: bool = True) -> RunFolder:
    """The run in today's format: itself or, if it is not ours to change now, a copy in the new folder `elsewhere`.

    `sift` adds known pulsars and groups to a store.
    """
    with ExitStack() as held:
        try:
            in_place = in_place and os.access(folder.path, os.W_OK)
            if in_place:
                folder.private.mkdir(exist_ok=True)
                held.enter_context(locked(folder.lock, wait=False))
        except (Busy, OSError):
            in_place = False
        if not is_old(folder):
            return folder
        if not in_place:
            return _copy(folder, RunFolder(elsewhere()), sift)
        if not _migrated(folder).exists():
            _prepare(folder, sift)
        _swap(folder)
    return folder


def _version(folder: RunFolder) -> int:
    """A run whose run.json is lost is known by what it holds."""
    if version := folder.version():
        return version
    with suppress(Damaged):
        return 2 if "made" in record_fields(folder.candidates) else FORMAT_VERSION
    return 1 if (folder.private / "plan").is_dir() else FORMAT_VERSION


def _migrated(folder: RunFolder) -> Path:
    """The new run, once it is whole, and until it has taken the old one's place."""
    return folder.private / "migrated"


def _copy(folder: RunFolder, new: RunFolder, sift: Sift) -> RunFolder:
    from psrvote.store.migration.rebuilding import rebuild

    rebuild(folder, _version(folder), new, sift)
    for name in "models", folder.catalogues.name:
        (new.private / name).symlink_to(folder.private / name)
    return new


def _prepare(folder: RunFolder, sift: Sift) -> None:
    """Make the new run beside the old, which is not changed yet."""
    from psrvote.store.migration.rebuilding import rebuild

    new = RunFolder(folder.new_work_folder())
    try:
        replaced, is_whole = rebuild(folder, _version(folder), new, sift, note_results=True)
        about = {"replaced": [str(path.relative_to(folder.path)) for path in replaced], "is_whole": is_whole}
        write_json(new.path / "migration.json", about)
        (new.path / "leaving").mkdir()
        new.path.rename(_migrated(folder))
    finally:
        shutil.rmtree(new.path, ignore_errors=True)


def _swap(folder: RunFolder) -> None:
    """Move the old files out and the new ones in. If this is killed, the next command goes on with it."""
    new = RunFolder(_migrated(folder))
    if about := read_json(new.path / "migration.json", dict):
        leaving, left = new.path / "leaving", new.path / "left"
        if leaving.exists():
            for name in about["replaced"]:
                with suppress(FileNotFoundError):
                    (folder.path / name).rename(leaving / Path(name).name)
            leaving.rename(left)
        for path in *new.stores(), *new.private.iterdir():
            path.replace(folder.path / path.relative_to(new.path))
        folder.create()
        if not about["is_whole"] and left.exists():  # Some of it was damaged, and may yet be of use.
            kept = left.rename(folder.private / "before-migration")
            _log.warning("Part of %s was damaged, so its earlier files are kept in %s", folder.path, kept)
        (new.path / "migration.json").unlink()
    shutil.rmtree(new.path)
