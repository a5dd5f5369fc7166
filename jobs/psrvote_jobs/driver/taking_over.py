"""Taking a run over from the command before, which may have been killed or been of an earlier release."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from psrvote.errors import Damaged, UsageError
from psrvote.inputs.files import Fault, archive_above, is_gone
from psrvote.nets import Model
from psrvote.nets.loading import load_model
from psrvote.run import open_run, stores_of
from psrvote.store.candidates import Store
from psrvote.store.chunk import chunks_of
from psrvote.store.folder import RunFolder
from psrvote_jobs.clusters.cleanup import cancel_jobs
from psrvote_jobs.console import say
from psrvote_jobs.driver.changes import remember_shortlist
from psrvote_jobs.status import Status


def model_for(folder: RunFolder, named: Path | None, inputs: Sequence[str]) -> Path | None:
    """A model may be named by its fingerprint, if the run has used it.

    With none named and no files to look at, a run keeps its own if the shipped one needs newer scores.
    """
    used = [each for each in folder.model("").glob("*") if each.name.startswith(str(named))]
    if named and not named.exists() and len(used) == 1:
        return used[0]
    if named or inputs or not folder.exists():
        return named
    with suppress(Damaged):
        record, shipped = next((store.record for store in stores_of(folder)), None), load_model()
        if record and record.scores.score_set == shipped.score_set and record.fewest_scores < len(shipped.columns):
            say(f"The shipped committee needs the files to be scored again, so the run's own, {record.model}, votes")
            return folder.model(record.model)
    return None


def clear_up_after(folder: RunFolder, last: Status | None) -> None:
    if last and last.state == "running" and last.worker_jobs and shutil.which("scancel"):
        cancel_jobs(last.worker_jobs)
    folder.sweep()


def take_over(folder: RunFolder, last: Status | None, model: Model) -> None:
    clear_up_after(folder, last)
    if folder.version() == 1:
        from psrvote.store.migration import migrate

        say("Migrating the run from the format of release 0.1.0")
        migrate(folder, folder)
    with suppress(Damaged, IndexError):
        if (record := stores_of(folder)[0].record).migrated:
            remember_shortlist(run := open_run(folder.path), run.sifting.shortlist)
        if record.model != model.fingerprint:
            say(f"The model is now {model.fingerprint}, and was {record.tallies[record.model]['provenance']['model']}")
    _keep_copy(model, folder.model(model.fingerprint))


def losses(folder: RunFolder, store: Store | None) -> list[Fault]:
    """A store that has lost its ledger is made again from the files, which mends nothing for those that are gone."""
    if not folder.candidates.exists() or (store and store.has_ledger):
        return []
    lost = "an unknown number of"
    with suppress(Damaged):
        if store and not (lost := f"{_count_gone(store) or ''}"):
            return []
    why = f"damaged, with {lost} candidates whose files are gone; restore it, or accept that with --forget-missing"
    return [(str(folder.candidates), why)]


def _count_gone(store: Store) -> int:
    tables_gone, count = any(map(is_gone, store.record.inputs["tables"])), 0
    for chunk in chunks_of(store):
        for path, from_table in zip(chunk.paths(), chunk.read(["from_table"])[0].to_pylist(), strict=True):
            count += tables_gone if from_table else is_gone(path) and not archive_above(path)
    return count


def end_migration(folder: RunFolder) -> None:
    """Remove the files of format 1, once a command has ended on what was made of them."""
    for name in ("plan", "scores", "votes", "selection.json", "table.json", "../sifting.parquet"):
        path = folder.private / name
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _keep_copy(model: Model, folder: Path) -> None:
    with suppress(UsageError):
        if load_model(folder).fingerprint == model.fingerprint:
            return
    shutil.rmtree(folder, ignore_errors=True)
    model.save(folder)
