"""What keeps a small run short, the first one too. The times themselves are for benchmarks/start_up.py."""

from collections import defaultdict

import pytest

from running import copy_of, finish, psrvote, start, with_fault

# Every process notes its imports and the kernels that it loads. The first kernel that a worker asks for is
# compiled anew, and the worker is then held until another process has come to the last kernel of its rehearsal.
FIRST_RUN = """
import os, sys, time
from multiprocessing import current_process

def note(*words):
    with open("{log}", "a") as file:
        print(*words, sep="|", file=file)

def load(cache, signature, context):
    who, name = current_process().name.split("-")[0].split()[0], cache._function.__name__
    note(who, f"{{name}}{{signature}}")
    if who == "Dask" and not os.path.exists("{log}-missed"):
        os.mkdir("{log}-missed")
        return None
    return real_load(cache, signature, context)

def save(*_):
    give_up = time.monotonic() + 120
    while "ForkServerProcess|_best_boxcars" not in open("{log}").read() and time.monotonic() < give_up:
        time.sleep(0.05)

def hear(event, arguments):
    global real_load
    if event == "exec":
        note("imported", getattr(arguments[0], "co_filename", "").rpartition("site-packages/")[2])
        cache = getattr(sys.modules.get("psrvote.kernels.internals"), "_DeferredCache", None)
        if cache and cache.load_overload is not load:
            real_load, cache.load_overload, cache.save_overload = cache.load_overload, load, save

sys.addaudithook(hear)
"""


@pytest.fixture(scope="module")
def noted(survey, finished, tmp_path_factory):
    """By who noted it, what a run noted. `finished` has seen to it that the kernels are compiled."""
    folder = tmp_path_factory.mktemp("noted")
    env = with_fault(folder, FIRST_RUN.format(log=folder / "log"))
    assert "Compiling" in finish(start("run", survey, "--out", folder / "run", "--workers", 2, env=env))
    found = defaultdict(set)
    for line in (folder / "log").read_text().splitlines():
        who, _, what = line.partition("|")
        found[who].add(what)
    return found


def test_no_process_of_a_run_imports_the_large_libraries_that_it_does_not_use(noted):
    unused = ("pandas", "bokeh", "scipy/fft", "scipy/special", "matplotlib", "zarr", "torch")
    assert "numba/__init__.py" in noted["imported"]
    assert not {f"{name}/__init__.py" for name in unused} & noted["imported"]


def test_while_workers_compile_a_spare_process_takes_other_kernels_and_only_those_that_the_run_needs(noted):
    spare = noted["ForkServerProcess"]
    assert len(spare) > 6 and spare <= noted["Dask"] | noted["MainProcess"]


def test_a_few_small_files_get_one_worker_and_large_ones_are_shared(survey, tmp_path):
    def workers():
        said = psrvote("run", tmp_path / "in", "--out", tmp_path / "run", "--dry-run", "--workers", 4).output
        return int(said.partition("Workers: ")[2].split()[0])

    files = copy_of(survey, tmp_path / "in", 100)
    assert workers() == 1
    for path in files:
        with path.open("ab") as file:
            file.truncate(30_000_000)
    assert workers() == 4
