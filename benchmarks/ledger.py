"""The ledger's queries on 19 million loose files, of which 1 % are new. No file is read: the paths are made up."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.columns import conformed
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.files import END
from psrvote.store import ledger
from psrvote.store.choosing import Choice
from psrvote.store.plan import Plan
from psrvote.store.record import Inputs, ScoreColumns, Tally
from psrvote.store.variables import PIECE_SCHEMA

SCORES = ScoreColumns(None, None, ["merit"])


def files(count, but_every=0):
    for start in range(0, count, 65_536):
        numbers = np.arange(start, min(start + 65_536, count))
        if but_every:
            numbers = numbers[numbers % but_every > 0]
        beams, names = (pa.array(part + 10**8).cast(pa.string()) for part in (numbers // 100, numbers))
        paths = pc.binary_join_element_wise("/lustre/survey/candidates/beam", beams, "/fold_", names, ".phcx.gz", "")
        columns = {"path": paths, "size": 20_000 + numbers % 9000, "mtime_ns": 977 * numbers, "first": numbers}
        ones = np.ones(len(numbers), np.int64)
        yield conformed(pa.table(columns | {"stop": END * ones, "entries": ones, "score_count": ones}), PIECE_SCHEMA)


class LastNight:
    scores = SCORES

    def __init__(self, count):
        self.count = count

    def pieces(self):
        return files(self.count, but_every=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=19_000_000)
    count = parser.parse_args().files
    with tempfile.TemporaryDirectory() as scratch:
        work, stored = Path(scratch), [LastNight(count)]
        tally = Tally(counts=[], shortlist_votes=1, images="none", provenance={})
        plan = Plan(Inputs(), SCORES, 1, "", tally, work / "files")

        def choose():
            (choice := Choice(Discovery([]), False)).write(plan.files, files(count), [], stored)
            return choice.counts["new"]

        def gaps():
            with plan.compared_with(stored, work) as db:
                return sum(map(len, db.pages(ledger.gaps())))

        def next_pieces():
            with plan.compared_with(stored, work) as db:
                db.count(ledger.gaps())
                return sum(map(len, db.pages(ledger.next_pieces())))

        print("| Question | Rows of its answer | Seconds | Peak so far, MiB |\n|---|--:|--:|--:|")
        for question, answer in {
            "Which files are new?": choose,
            "What has to be scored?": gaps,
            "Which pieces does the store list next?": next_pieces,
        }.items():
            began, rows = time.perf_counter(), answer()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            print(f"| {question} | {rows:,} | {time.perf_counter() - began:.0f} | {peak} |", flush=True)


if __name__ == "__main__":
    main()
