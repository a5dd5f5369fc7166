import gc
import os
import shutil
import signal
import subprocess
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# Every core has its own tests, and the threads of BLAS and torch would spin while they waited for each other.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

# A shell ignores Ctrl-C for what it starts in the background, and so would the commands that tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)

REAL_DATA = Path(os.environ.get("PSRVOTE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))

PATIENCE_MS = 120_000  # With a page, on a machine that may be very busy.

# These files go first, or one worker would be left with them at the end. Those that mostly wait are spread out.
LONGEST = ("test_slurm", "test_shipped_committee", "test_faults", "test_growing", "test_store")
LONGEST += ("test_reprocessing", "test_review", "test_other_sites", "test_released", "test_docs", "test_run")
LONGEST += ("test_tuning", "test_injection", "test_migration", "test_histories", "test_sharing", "test_follow_up")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where everything that the tests need has been installed, a skip is a failure. A GPU cannot be installed."""
    report = yield
    if report.skipped and os.environ.get("PSRVOTE_TEST_NO_SKIPS") and "gpu" not in report.keywords:
        report.outcome, report.longrepr = "failed", f"skipped, but nothing may be: {report.longrepr[-1]}"
    return report


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (*LONGEST, item.path.stem).index(item.path.stem))
    gc.freeze()  # All that the tests import is there to stay, and looking through it for garbage is slow.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("torch finds no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def data():
    """The folder of real files."""
    if not REAL_DATA.is_dir():
        pytest.skip(f"no real data in {REAL_DATA}; set PSRVOTE_TEST_DATA")
    return REAL_DATA


@pytest.fixture(scope="session")
def survey(tmp_path_factory):
    """A folder of 300 simulated files with their labels.csv. Tests must not change it."""
    from psrvote.simulate import draw, write_survey

    def draw_small(seed, index, pulsar_share):
        """Tests copy, pack and read these many times."""
        drawn = (draw(seed, other, pulsar_share) for other in count(index, 300))
        return next(each for each in drawn if each.suffix != ".pfd" or each.cube.size < 40_000)

    folder = tmp_path_factory.mktemp("simulated") / "survey"
    with patch("psrvote.simulate.survey.draw", draw_small):
        write_survey(folder, count=300, seed=1, pulsar_share=0.2)
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    # The shell is the same engine without the rest of the browser, and opens a tab in much less time.
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A tab in which a script's error, or anything that the page's policy has to block, fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(PATIENCE_MS)
        tab = context.new_page()
        tab.on("pageerror", faults.append)
        tab.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield tab
    assert not faults


@pytest.fixture(scope="session")
def psrchive(tmp_path_factory):
    """Runs one of PSRCHIVE's programs, or tempo2."""
    pam = shutil.which("pam")
    if not (prefix := os.environ.get("PSRVOTE_TEST_PSRCHIVE") or (pam and Path(pam).parents[1])):
        pytest.skip("PSRCHIVE is not on PATH; or set PSRVOTE_TEST_PSRCHIVE to its prefix")
    # tempo2 takes seconds to read all its clock files, and the others correct only microseconds.
    shared, tempo2 = Path(prefix, "share/tempo2"), tmp_path_factory.mktemp("tempo2")
    (tempo2 / "clock").mkdir()
    clocks = [shared / "clock" / name for name in ("utc2tai.clk", "tai2tt_tai.clk", "leap.sec", "ut1.dat")]
    for path in {*shared.iterdir(), *clocks} - {shared / "clock"}:
        (tempo2 / path.relative_to(shared)).symlink_to(path)
    defaults = {"TEMPO2": str(tempo2), "PSRFITSDEFN": f"{prefix}/share/psrheader.fits"}

    def run(program, *arguments):
        command = [f"{prefix}/bin/{program}", *map(str, arguments)]
        return subprocess.run(command, env=defaults | os.environ, capture_output=True, text=True, check=True).stdout

    run.tempo2_data = defaults["TEMPO2"]
    return run
