"""A small run with one of everything, and the real review server."""

import csv
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import pytest

import running
from psrvote import refine, score
from psrvote.nets.loading import load_model
from psrvote.run import open_run
from psrvote.show.review.server import ReviewServer
from psrvote.show.review.session import ReviewSession
from psrvote.simulate import draw
from psrvote.sky import format_position
from reviewing import visit

PSRVOTE = str(Path(sys.executable).with_name("psrvote"))
AWKWARD_NAMES = ('<img src=x onerror="window.ran=1"><!--, $x^$ utc_start  two.pfd', os.fsdecode(b"caf\xe9.pfd"))


def bright(votes, pulsar_share):
    """Strong, full-sized candidates that get so many votes from the shipped committee."""
    model = load_model(None)
    for index in count():
        simulated = replace(draw(7, index, pulsar_share), suffix=".pfd")
        if (
            min(simulated.cube.shape) >= 16
            and simulated.fold.observation.centre_mhz > 900
            and simulated.fold.period_s < 0.2
            and simulated.fold.dm > 10
        ):
            scores = score([simulated.candidate()])
            if min(scores[0, 0], refine(simulated.candidate()).snr) > 15 and model.vote(scores).votes[0] == votes:
                yield simulated


def record(name, simulated, period_factor=1.0, more=""):
    ra, dec = format_position(*simulated.position)
    period, dm = simulated.candidate().period_s * period_factor, simulated.fold.dm
    spin = f"P0 {period:.12f}\nP1 1e-20\nPEPOCH 58000"
    return f"PSRJ {name}\nRAJ {ra}\nDECJ {dec}\n{spin}\nDM {dm:.2f}\nS1400 90\n{more}@\n"


def write_field(folder):
    known, weak, repeated, everywhere, *others = islice(bright(10, 1), 10)
    missed, *strays = islice(bright(0, 0), 4)
    files = {"known.pfd": known, "weak.pfd": weak, "missed.pfd": missed}
    files |= {f"stray{number}.pfd": each for number, each in enumerate(strays)}
    files |= dict(zip((*AWKWARD_NAMES, "a.pfd", "b.pfd", "c.pfd", "d.pfd"), others, strict=True))
    for beam in range(3):
        files[f"beam{beam:02}/repeated.pfd"] = replace(repeated, position=(100, -30 + 0.1 * beam))
    for beam in range(13):
        files[f"beam{beam:02}/everywhere.pfd"] = replace(everywhere, position=(200, -30 + 0.2 * beam))
    for name, simulated in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(simulated.file_bytes())
    (folder / "<b>cut.pfd").write_bytes(known.file_bytes()[:500])
    bad = "PSRJ J0000+00\nRAJ 00:00\nDECJ north\nP0 1\n@\n"
    cluster = record("Jweak", weak, 2.001, "BINARY BT\nPSRB B1234-56\nASSOC GC:Terzan5(NGC1)\n") + record(
        "Jneighbour", weak, 1e3
    )
    catalogue = record("J<i>known", known) + cluster + record("Jmissed", missed) + bad
    (folder.parent / "psrcat.db").write_text(catalogue)


@pytest.fixture(scope="session")
def psrvote():
    def command(*arguments, status=0):
        return os.fsdecode(running.psrvote(*arguments, status=status).output_bytes)

    return command


@pytest.fixture(scope="session")
def read_csv():
    def read(path):
        with path.open(newline="", errors="surrogateescape") as file:
            return list(csv.DictReader(file, restval=""))

    return read


@pytest.fixture(scope="session")
def field(tmp_path_factory, psrvote):
    """A folder with candidates/, psrcat.db, run/ and the run's log. Tests must not change it."""
    folder = tmp_path_factory.mktemp("field")
    write_field(folder / "candidates")
    options = ("--catalogue", folder / "psrcat.db", "--block-size", 10, "--images", "none")
    log = psrvote("run", folder / "candidates", "--out", folder / "run", *options)
    (folder / "log").write_text(log, errors="surrogateescape")
    return folder


@pytest.fixture
def run(field, tmp_path):
    """A copy of the run that a test may change."""
    return Path(shutil.copytree(field / "run", tmp_path / "run"))


@pytest.fixture
def files_gone(field):
    (field / "candidates").rename(field / "elsewhere")
    yield
    (field / "elsewhere").rename(field / "candidates")


@pytest.fixture
def start_review():
    """Starts `psrvote review`, and returns its process and its address."""
    started = []

    def start(run, *options):
        started.append(subprocess.Popen([PSRVOTE, "review", run, *options], stdout=subprocess.PIPE, text=True))
        return started[-1], re.search(r"http://\S+", started[-1].stdout.readline())[0]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def serve(run):
    """Starts the real server in this process, which spares each test its start-up."""
    with ExitStack() as servers:

        def start(author="ann"):
            server = servers.enter_context(ReviewServer(ReviewSession(open_run(run)), author=author))
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            servers.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def review(page, server):
    visit(page, server.url)
    assert page.inner_text("#place") == "1 of 10"
    return page
