"""What the driver says of its plan and its results."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.columns import as_array
from psrvote.errors import PsrvoteError
from psrvote.inputs.files import Fault
from psrvote.run import Run
from psrvote.sifting.outcome import Sifting
from psrvote.simulate.injection.completeness import Completeness
from psrvote.store.candidates import Store
from psrvote.store.record import format_table
from psrvote_jobs.clusters.base import Cluster
from psrvote_jobs.console import counted, say
from psrvote_jobs.driver.changes import ENTERED, LEFT, STATUS
from psrvote_jobs.driver.scoring import Scoring
from psrvote_jobs.status import describe_counts


def print_plan(scoring: Scoring, cluster: Cluster) -> None:
    candidates = sum(batch.candidates for batch in scoring.batches)
    blocks = sum(batch.blocks for batch in scoring.batches)
    print(f"Plan: about {counted(candidates, 'candidate')} in {counted(blocks, 'block')} to score")
    print(f"Model: {scoring.plan.tally['provenance']['model']}\n{cluster.describe(max(blocks, 1))}")
    cluster.rehearse()


def faults_of(store: Store, unread: Sequence[Fault]) -> list[str]:
    """Why its table is not the whole one."""
    record, faults = store.record, []
    if record.unread:
        named = "; ".join(f"{path} ({reason})" for path, reason in unread[:3])
        faults.append(f"{counted(record.unread, 'input')} could not be read, as unread.csv lists: {named}")
    if unvoted := record.counted - sum(record.tally["counts"]):
        faults.append(
            f"{counted(unvoted, 'candidate')} got no votes, for this model needs their files, which are unread"
        )
    return faults


def tell_of_panels(fetched: int, lacking: int) -> None:
    if fetched:
        say(f"Read {counted(fetched, 'candidate')} whose panels were not kept; --images none spares this")
    if lacking:
        say(f"{lacking:,} candidates get no image probability, since their files could not be read")


def format_completeness(table: Sequence[Completeness]) -> str:
    """The table of votes, and beside it what has been measured of known and of injected pulsars."""
    lines = format_table(np.diff([row.candidates for row in table], prepend=0)[::-1].tolist()).splitlines()
    columns = []
    if table[0].known_percent is not None:
        columns.append(["Known pulsars", *(f"{row.known_pulsars:,} ({row.known_percent:.1f} %)" for row in table)])
    if table[0].injected_percent is not None:
        columns.append(["Injections", *(f"{row.injected_percent:.1f} %" for row in table)])
    for cells in columns:
        width = max(map(len, cells))
        lines = [f"{line}  {cell:>{width}}" for line, cell in zip(lines, cells, strict=True)]
    return "\n".join(lines)


def _news(sifting: Sifting, earlier_groups: pa.Table | None) -> list[str]:
    if earlier_groups is None:
        return []
    news = sifting.groups.filter(sifting.news())
    if not len(news) or sifting.times_of_growth[0] in earlier_groups["last_grown"].unique().to_pylist():
        return ["No group worth a look has a new detection since the last command"]
    first_seen = int(np.sum(as_array(news["first_seen"]) == sifting.times_of_growth[0]))
    best = news.select(["rank", "why"])[:1].to_pylist()[0]
    return [
        f"Groups worth a look since the last command: {first_seen:,} first seen, {len(news) - first_seen:,} grown",
        f"  The best has rank {best['rank']:,}: {best['why']}",
    ]


def print_results(
    run: Run,
    table: Sequence[Completeness],
    sifting: Sifting,
    changes: pa.Table,
    earlier_groups: pa.Table | None,
    disputed: int,
    out: Path,
) -> None:
    listed = len(sifting.shortlist)
    changed = Counter({kind["values"]: kind["counts"] for kind in changes["change"].value_counts().to_pylist()})
    lines = ["Partial, since some inputs could not be read:"] if run.store.record.unread else []
    lines += [format_completeness(table), ""]
    lines += [f"Shortlist: {listed:,} in {out / 'shortlist.csv'}"]
    if changed[LEFT] or 0 < changed[ENTERED] < listed:
        lines.append(
            f"Since the last command, {changed[ENTERED]:,} entered it and {changed[LEFT]:,} left; see changes.csv"
        )
    lines += [*sifting.summary(), *_news(sifting, earlier_groups)]
    if changed[STATUS]:
        lines.append(f"Groups whose status has changed: {changed[STATUS]:,}; see changes.csv")
    if disputed:
        lines.append(f"Images and scores disagree on {disputed:,}; see disagreements.csv")
    if run.rejections:
        lines.append(f"{describe_counts('Rejected', run.rejections)}; see rejected.csv")
    if run.copies:
        lines.append(f"Copies, which count once: {run.copies:,}; see copies.csv")
    print("\n".join(lines), flush=True)
    if run.passed_over:
        say(describe_counts("Passed over", run.passed_over))


def raise_unless_complete(run: Run, faults: Sequence[str]) -> None:
    if faults:
        raise PsrvoteError(f"the run is incomplete: {', and '.join(faults)}; the same command tries again")
    if not sum(run.counts):
        why = "; rejected.csv says why" if run.rejections else ""
        raise PsrvoteError(f"no candidate could be read{why}")
