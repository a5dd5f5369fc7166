"""A survey's scale: 19,084,702 rows of stored scores in 546 blocks, and 200,000 candidate files.

The rows are the scores of simulated candidates, repeated with jitter, 3 % of them with a vote as in the HTRU
survey. The files are copies of real ones that all differ. It needs 25 GB of disk and a quarter of an hour on two cores;
`--shrink 10` makes everything smaller.
"""

import argparse
import os
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from isal import igzip
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from common import REAL_DATA
from psrvote import score
from psrvote.nets import Committee
from psrvote.nets.loading import load_model
from psrvote.run import open_run
from psrvote.simulate import draw
from whole_run import Cost, copy_survey, psrvote

ROWS = 19_084_702
FILES = 200_000


def write_table(path: Path, rows: int, scores: np.ndarray, model: Committee) -> None:
    voted = model.vote(scores).votes > 0
    chances = np.where(voted, 0.03 / voted.sum(), 0.97 / (~voted).sum())
    random = np.random.default_rng(rows)
    schema = pa.schema(dict.fromkeys(model.columns, pa.float32()))
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
        for start in range(0, rows, 100_000):
            chosen = scores[random.choice(len(scores), min(100_000, rows - start), p=chances)].astype(np.float32)
            chosen *= 1 + 1e-3 * random.random(chosen.shape, np.float32)
            writer.write_table(pa.table(list(np.ascontiguousarray(chosen.T)), schema=schema))
    os.sync()  # Writing it out would slow the command that is timed.


def nudged(model: Committee, step: int, folder: Path) -> Path:
    """Another model of the same shape."""
    replace(model, layers=tuple(layer * np.float32(1 + step / 1000) for layer in model.layers)).save(folder)
    return folder


def plain_loop(run: Path, model: Committee) -> tuple[float, float]:
    """Wall and CPU seconds to read the stored scores and call ten scikit-learn nets of our shape."""
    hidden = [layer.shape[1] for layer in model.layers[:-1]]
    sample = np.random.default_rng(0).normal(size=(64, len(model.columns))).astype(np.float32)
    with warnings.catch_warnings(action="ignore"):
        nets = [MLPClassifier(hidden, max_iter=1).fit(sample, np.arange(64) % 2) for _ in range(model.size)]
    counts = np.zeros(model.size + 1, np.int64)
    began, cpu = time.perf_counter(), time.process_time()
    for block in open_run(run).blocks:
        scores = block.scores()
        counts += np.bincount(sum(net.predict(scores) for net in nets), minlength=model.size + 1)
    assert counts.sum() == sum(open_run(run).counts)
    return time.perf_counter() - began, time.process_time() - cpu


def report(name: str, cost: Cost, run: Path | None = None) -> Cost:
    stages = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in open_run(run).timings.items()) if run else ""
    print(
        f"| {name} | {cost.wall_s:.1f} | {cost.cpu_s:.1f} | {cost.driver_mib:.0f} | {cost.worker_mib:.0f} | {stages} |",
        flush=True,
    )
    return cost


def stored_scores(work: Path, rows: int) -> list[str]:
    model = load_model()
    assert isinstance(model, Committee)
    scores = score(draw(1, index, 0.2).candidate() for index in range(1500))
    again = {}
    for count in (rows // 10, rows):
        table, run = work / f"{count}.parquet", work / f"run-{count}"
        write_table(table, count, scores, model)
        first = report(f"{count:,} rows, from Parquet", psrvote("run", table, "--out", run, "--workers", 2), run)
        gigabytes = sum({each.st_ino: each.st_size for each in map(Path.stat, run.rglob("*"))}.values()) / 1e9
        for workers in (2, 1) if count == rows else (2,):
            other = nudged(model, workers, work / f"model-{workers}")
            cost = psrvote("run", table, "--out", run, "--workers", workers, "--model", other)
            name = f"{count:,} rows, a new model, workers: {workers}"
            again[count, workers] = report(name, cost, run).wall_s, open_run(run).timings["reduce"]
    write_table(tiny := work / "tiny.parquet", 100, scores, model)
    for _ in range(2):  # The first may have to compile.
        start_up = psrvote("run", tiny, "--out", work / "run-tiny", "--workers", 2)
    report("start-up: a run of 100 rows", start_up)
    inputs, shares = [table], []
    for name, place in ("more", "last"), ("0-more", "first"):
        write_table(work / f"{name}.parquet", rows // 100 + len(inputs), scores, model)
        inputs.append(work / f"{name}.parquet")
        cost = report(
            f"1 % more rows, {place} in path order", psrvote("run", *inputs, "--out", run, "--workers", 2), run
        )
        shares.append(f"{(cost.wall_s - start_up.wall_s) / (first.wall_s - start_up.wall_s):.1%} if they come {place}")
    table.unlink()
    report("`psrvote status`", psrvote("status", run))
    report("`psrvote export` to Parquet", psrvote("export", run, "--out", work / "all.parquet"))
    loop, cpu = plain_loop(run, model)
    print(f"| plain loop with scikit-learn, BLAS on every core | {loop:.1f} | {cpu:.1f} | | | |")
    with threadpool_limits(1):
        alone, cpu = plain_loop(run, model)
    print(f"| plain loop with scikit-learn, one core | {alone:.1f} | {cpu:.1f} | | | |")
    (whole, voting), best = again[rows, 2], min(loop, alone)
    return [
        f"The run takes {gigabytes:.2f} GB.",
        f"Start-up aside, 1 % more rows cost of the first run {' and '.join(shares)}.",
        f"Voting again takes {voting / best:.2f} of the faster plain loop's time, "
        f"and the whole command {whole / best:.2f}.",
        f"Ten times the rows take {whole / again[rows // 10, 2][0]:.1f} times as long.",
        f"Two workers vote {again[rows, 1][1] / voting:.2f} times as fast as one.",
    ]


def files(work: Path, count: int) -> list[str]:
    originals = sorted(REAL_DATA.glob("candidates/htru-beam/*.gz"))
    walls = {}
    for size, workers in ((count // 10, 2), (count, 2), (count, 1)):
        survey, run = work / f"survey-{size}", work / f"run-{size}-{workers}"
        if not survey.exists():
            copy_survey(originals, survey, size, igzip.compress)
        command = ("run", survey, "--out", run, "--workers", workers, "--images", "none")
        # Held to as many cores as workers, so that the driver gets no core of its own in either run.
        walls[size, workers] = report(
            f"{size:,} files, workers: {workers}", psrvote(*command, cores=workers), run
        ).wall_s
    run = work / f"run-{count}-2"
    command = ("run", survey, "--out", run, "--workers", 2, "--images", "none")
    report("the same command again", psrvote(*command), run)
    others = sorted(REAL_DATA.glob("candidates/htru/*.gz"))
    copy_survey(others, survey / "beam00000" / "more", count // 100, igzip.compress)
    report("1 % more files, first in path order", psrvote(*command), run)
    return [
        f"Ten times the files take {walls[count, 2] / walls[count // 10, 2]:.1f} times as long.",
        f"Two workers score files {walls[count, 1] / walls[count, 2]:.2f} times as fast as one.",
    ]


def injecting(work: Path, count: int) -> list[str]:
    """Injecting opens at most 10,000 files, so all but 10,000 of the candidates are rows of scores."""
    model = load_model()
    assert isinstance(model, Committee)
    copy_survey(sorted(REAL_DATA.glob("candidates/htru-beam/*.gz")), work / "survey", count // 100, igzip.compress)
    scores = score(draw(1, index, 0.02).candidate() for index in range(3000))
    write_table(work / "rows.parquet", count - count // 100, scores[model.vote(scores).votes < model.size], model)
    psrvote("run", work / "survey", work / "rows.parquet", "--out", run := work / "run")
    report("`psrvote inject`", psrvote("inject", run))
    return []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this")
    parser.add_argument("--only", choices=["rows", "files", "injecting"])
    options = parser.parse_args()
    print("| Command | Wall, s | CPU, s | Driver, MiB | Largest worker, MiB | Stages, s |")
    print("|---|--:|--:|--:|--:|---|")
    findings = []
    for name, benchmark, size in (
        ("rows", stored_scores, ROWS),
        ("files", files, FILES),
        ("injecting", injecting, 1_000_000),
    ):
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as scratch:
                findings += benchmark(Path(scratch), size // options.shrink)
    print("", *findings, sep="\n")


if __name__ == "__main__":
    main()
