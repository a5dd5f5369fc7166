"""Every command and Python entry point on every kind of input, with 1, 1,000 and 100,000 candidates.

Files are altered copies of real or simulated ones. Those have random shapes, from a seed that nothing was tuned on,
with 3 % pulsars. A ratio is of the wall time for each candidate and core, start-up aside, to the floor.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from isal import igzip

import psrvote as api
from common import REAL_DATA
from psrvote.evaluation import judge
from psrvote.labelled import load_examples
from psrvote.simulate import draw
from psrvote.training import adapt
from whole_run import PSRVOTE, copy_survey, floor_us, inflating_us, pack, psrvote

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from formats.builders import psrfits

CORES = len(os.sched_getaffinity(0))
ORIGINALS = 60
FIRST_SIZE = 100
SURVEY_BYTES = 12e9  # At most, so that a survey and its archive fit the disk


def seconds(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def command(*arguments, out=None, env=None):
    """Its wall time. `out` is removed first."""
    if out is not None:
        shutil.rmtree(out) if out.is_dir() else out.unlink(missing_ok=True)
    return psrvote(*arguments, *(("--out", out) if out else ()), env=env).wall_s


def figure(value):
    return "" if value is None else np.format_float_positional(value, 3 if value >= 100 else 2, False, False, trim="-")


def print_row(*cells):
    print("|", " | ".join(cell if isinstance(cell, str) else figure(cell) for cell in cells), "|", flush=True)


def print_header(*names):
    print("\n|", " | ".join(names), "|\n|---|" + "--:|" * (len(names) - 1))


def as_psrfits(drawn):
    fold, band = drawn.fold, drawn.fold.observation.frequencies_mhz
    periods = np.full(len(drawn.cube), fold.period_s)
    delays = np.rint(fold.dm * fold.observation.delays_s / fold.period_s * drawn.cube.shape[2]).astype(int)
    cube = np.stack([np.roll(drawn.cube[:, row], delay, axis=1) for row, delay in enumerate(delays)], axis=1)
    return psrfits(
        cube[:, None], band, periods, primary={"OBSFREQ": fold.observation.centre_mhz}, cards={"DM": fold.dm}
    )


def originals(work):
    """Each kind of file, with those that its surveys are copied from."""
    drawn = [draw(7077, index, 0.03) for index in range(600)]

    def written(name, suffix, chosen, encode=None):
        paths = [work / f"{name}{number}{suffix}" for number in range(ORIGINALS)]
        for path, each in zip(paths, chosen, strict=False):
            data = encode(each) if encode else replace(each, suffix=suffix).file_bytes()
            path.write_bytes(igzip.compress(data) if suffix.endswith(".gz") else data)
        return paths

    return {
        "HTRU2 `.phcx.gz`, real": sorted(REAL_DATA.glob("candidates/htru-beam/*.gz")),
        "HTRU1 `.phcx`, real": sorted(REAL_DATA.glob("formats/pulsarfeaturelab/*.phcx")),
        "`.phcx`": written("plain", ".phcx", drawn),
        "`.pfd` under 100 kB": written("small", ".pfd", (each for each in drawn if each.cube.size < 11_000)),
        "`.pfd` over 700 kB": written("large", ".pfd", (each for each in drawn if each.cube.size > 90_000)),
        "PSRFITS": written("archive", ".ar", drawn, as_psrfits),
    }


def surveys(work, wanted):
    """Each kind of input's name and floor in µs, its surveys' sizes, and their paths."""
    for number, (name, files) in enumerate(originals(work).items()):
        most = int(SURVEY_BYTES / np.mean([file.stat().st_size for file in files]))
        sizes = [min(size, most) for size in wanted]
        if sizes != wanted:
            name += f", at most {most:,} files"
        folders = [work / f"survey{number}-{size}" for size in sizes]
        *_, paths = (copy_survey(files, folder, size) for folder, size in zip(folders, sizes, strict=True))
        yield name, floor_us(paths[:5000]), sizes, folders
        if number < 2:
            suffix = (".tar", ".tar.gz")[number]
            packed = [pack(folder, suffix) for folder in folders]
            floor = floor_us(paths[:5000]) if suffix == ".tar" else inflating_us(packed[-1], sizes[-1])
            yield f"The same in a `{suffix}`", floor, sizes, packed
            packed[-1].unlink()
        shutil.rmtree(folders[-1])


def score_inputs(source):
    for _ in api.score_inputs([source]):
        pass


def read_score_vote(folder):
    api.load_model().vote(api.score(map(api.read, sorted(map(str, folder.glob("*/*"))))))


def time_files(work, sizes):
    print_header("Input", "Floor, µs", "Interface", *(f"{size:,}" for size in sizes), "× floor")
    for name, floor, counts, sources in surveys(work, sizes):
        interfaces = {
            "`run`": (CORES, lambda source: command("run", source, "--images", "none", out=work / "run")),
            "`score`": (CORES, lambda source: command("score", source, out=work / "scores.parquet")),
            "`score_inputs`": (CORES, partial(seconds, score_inputs)),
        }
        if sources[0].is_dir():
            interfaces["`read`, `score`, `vote`"] = 1, partial(seconds, read_score_vote)
        for row, (interface, (cores, timed)) in enumerate(interfaces.items()):
            timed(sources[0])  # Compiles, if nothing has yet.
            times = list(map(timed, sources))
            ratio = 1e6 * (times[-1] - times[0]) * cores / (counts[-1] - counts[0]) / floor
            print_row(*(("", "") if row else (name, floor)), interface, *times, ratio)


def labelled_tables(work, sizes):
    """For each size, simulated scores with jitter and labels, as CSV and as Parquet."""
    drawn = [draw(7078, index, 0.03 + 0.97 * (index == 0)) for index in range(1000)]
    scores, labels = api.score(each.candidate() for each in drawn), np.array([each.truth.is_pulsar for each in drawn])
    for size in sizes:
        rows = np.arange(size) % len(drawn)
        jittered = scores[rows] * (1 + 1e-3 * np.random.default_rng(0).random((size, scores.shape[1])))
        table = pa.table([*jittered.T, labels[rows].astype(int)], [*api.load_model().columns, "label"])
        pyarrow.csv.write_csv(table, work / f"{size}.csv")
        pq.write_table(table, work / f"{size}.parquet")
        yield work / f"{size}.csv", work / f"{size}.parquet"


def until_first_line(*arguments, env=None):
    began = time.perf_counter()
    with subprocess.Popen([PSRVOTE, *map(str, arguments)], stdout=subprocess.PIPE, env=env) as server:
        server.stdout.readline()
        server.kill()
    return time.perf_counter() - began


def read_run(run):
    for block in api.open_run(run).blocks:
        block.paths(), block.votes(), block.facts(), block.scores()


def time_the_rest(work, sizes, with_first):
    """What starts from a table or a run. None stands for a size that makes no sense for it."""
    files = sorted(REAL_DATA.glob("candidates/htru*/*.gz"))
    shipped, one_thread = api.load_model(), pyarrow.csv.ReadOptions(use_threads=False)
    replace(shipped, layers=tuple(layer * np.float32(1.001) for layer in shipped.layers)).save(work / "other")

    def commands(size, csv, parquet):
        survey, run, out, few = work / f"mixed{size}", work / f"run{size}", work / "out", size <= 1000
        if not survey.exists():
            copy_survey(files, survey, size)
        return {
            "`--help`": partial(command, "--help"),
            "`run`, with the images": partial(command, "run", survey, out=run),
            "`status`": partial(command, "status", run),
            "`export` to CSV": partial(command, "export", run, out=work / "out.csv"),
            "`export` to Parquet": partial(command, "export", run, out=work / "out.parquet"),
            "`export` for CandyJar": few and partial(command, "export", run, "--format", "candyjar", out=out),
            "`review`, until it serves": partial(until_first_line, "review", run),
            "`inject`, 1,000 pulsars": partial(command, "inject", run, "--count", 1000),
            "`run` with a new model": partial(command, "run", "--out", run, "--model", work / "other"),
            "`run` on a CSV table": partial(command, "run", csv, out=out),
            "`run` on a Parquet table": partial(command, "run", parquet, out=out),
            "`evaluate` on a CSV table": partial(command, "evaluate", csv),
            "`train` on a CSV table": size > 1 and partial(command, "train", csv, out=out),
            "`export` of par files": partial(command, "export", run, "--format", "par", out=out),
            "`export` for PICS's scripts": partial(command, "export", run, out=work / "clfresult.txt"),
            "`plot`": few and partial(command, "plot", survey, out=out),
            "`simulate`": few and partial(command, "simulate", "--count", size, out=out),
        }

    def calls(size, csv, parquet):
        examples = load_examples(csv)
        return {
            "`open_run`, and all its arrays": partial(seconds, read_run, work / f"run{size}"),
            "`to_pandas`": partial(seconds, lambda: api.open_run(work / f"run{size}").to_pandas()),
            "`load_examples` of a CSV table": partial(seconds, load_examples, csv),
            "Floor: Arrow reading it": partial(seconds, pyarrow.csv.read_csv, csv, one_thread),
            "`vote`": partial(seconds, shipped.vote, examples.inputs),
            "`judge`": partial(seconds, judge, shipped, examples),
            "`adapt`": size > 1 and partial(seconds, adapt, shipped, examples.inputs, examples.labels),
        }

    cases = list(zip((FIRST_SIZE, *sizes), labelled_tables(work, (FIRST_SIZE, *sizes)), strict=True))
    times, cold = {}, {}
    for number, (name, timed) in enumerate(commands(FIRST_SIZE, *cases[0][1]).items() if with_first else ()):
        cold[name] = timed(env=os.environ | {"NUMBA_CACHE_DIR": str(work / f"compiled{number}")})
    for size, tables in cases:  # The first round only compiles.
        for name, timed in (commands(size, *tables) | calls(size, *tables)).items():
            times.setdefault(name, {})[size] = timed() if timed else None
    print_header("Command or call", *(f"{size:,}" for size in sizes), f"{FIRST_SIZE}, first after installing")
    for name, by_size in times.items():
        print_row(name, *(by_size[size] for size in sizes), cold.get(name))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=3, default=[1, 1000, 100_000])
    parser.add_argument("--only", choices=["files", "rest"])
    parser.add_argument("--first", action="store_true", help="also time each command with nothing compiled")
    options = parser.parse_args()
    print(f"Seconds, on {CORES} cores")
    for name, benchmark in ("files", time_files), ("rest", partial(time_the_rest, with_first=options.first)):
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as scratch:
                benchmark(Path(scratch), options.sizes)


if __name__ == "__main__":
    main()
