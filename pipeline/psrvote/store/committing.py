"""Moving a command's staged chunks into the run's store, so that a kill at any moment loses nothing.

One renaming, of the staged folder to next.zarr, decides the matter. If the driver dies after it, the next one
ends the move.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from psrvote.atomic import sync_files
from psrvote.errors import Damaged
from psrvote.store.candidates import Store
from psrvote.store.folder import RunFolder
from psrvote.store.plan import Holder, own_stores
from psrvote.store.record import METADATA, RECORD_GROUP


def commit(store: Store, folder: RunFolder, used_up: Iterable[Holder]) -> Store:
    """Make a staged store the run's candidates.zarr, and remove those of its holders that are `used_up`."""
    assert store.staging
    used_up = [holder for holder in used_up if holder.path.is_relative_to(folder.path)]
    store.save()
    # The blocks are about to go.
    sync_files(Path(parent, name) for parent, _, names in os.walk(store.staging) for name in names)
    store.staging.rename(folder.next_candidates)
    finish_commit(folder)

    needless = {holder.record.identity for holder in used_up if isinstance(holder, Store)}
    for other in own_stores(folder)[1:]:
        if other.record.identity in needless:
            other.path.rename(store.staging.with_name(other.path.name))  # The work folder is removed later.
    for block in used_up:
        if not isinstance(block, Store):
            block.path.unlink(missing_ok=True)
    return Store(folder.candidates, store.record)


def finish_commit(folder: RunFolder) -> None:
    """End the move that a command has begun, if there is one. Every step may be taken twice."""
    try:
        staged = Store.open(folder.next_candidates)
    except Damaged:  # Its record moves last, so without that there is nothing left to move.
        shutil.rmtree(folder.next_candidates, ignore_errors=True)
        return
    own = next((store.path for store in own_stores(folder) if store.record.identity == staged.record.identity), None)
    if folder.candidates.exists() and own != folder.candidates:
        _set_aside(folder)
    if own is None:  # It is a whole new store.
        staged.path.rename(folder.candidates)
        return
    own.rename(folder.candidates)
    for name in set(os.listdir(folder.candidates)) - {METADATA, *staged.nodes()}:
        if (folder.candidates / name / METADATA).exists():  # A column that no table has any longer.
            shutil.rmtree(folder.candidates / name)
    _move(staged.path, folder.candidates)
    shutil.rmtree(staged.path)


def _set_aside(folder: RunFolder) -> None:
    """Keep the present store under the name of its scores, or as a damaged one."""
    stem = "store/damaged"
    with suppress(Damaged):
        if (present := Store.open(folder.candidates)).is_sound:
            stem = f"candidates-{present.scores.key}"
    names = chain([f"{stem}.zarr"], (f"{stem}-{number}.zarr" for number in count(2)))
    folder.candidates.rename(next(folder.path / name for name in names if not (folder.path / name).exists()))


def _move(source: Path, target: Path) -> None:
    """Move a folder's files into another. Metadata comes after the chunks, so that it promises none too early."""
    for entry in sorted(os.scandir(source), key=lambda entry: (entry.name == RECORD_GROUP, entry.name == METADATA)):
        if entry.is_dir() and (target / entry.name).exists():
            _move(Path(entry), target / entry.name)
        else:
            os.replace(entry, target / entry.name)
