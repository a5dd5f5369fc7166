"""The review page and the report on a simulated shortlist, in headless Chromium."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from psrvote.inputs.tables import write_rows
from psrvote.labelled.label_file import COLUMNS
from psrvote.run import open_run
from psrvote.show.report.overview import report_on
from psrvote.simulate import draw

PSRVOTE = str(Path(sys.executable).with_name("psrvote"))

IDLE = "main[aria-busy=false]"

# From the key press until the frame that shows the next candidate has been painted.
TIMED_PRESS = """async key => {
  const start = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
  while (state.move) await new Promise(later => setTimeout(later));
  await new Promise(painted => requestAnimationFrame(() => setTimeout(painted)));
  return performance.now() - start;
}"""


def write_pulsars(folder, total):
    """Small, bright folds, each at a place and time of its own so that it is a group of its own."""
    drawn = (replace(draw(1, index, 1.0), suffix=".phcx") for index in count())
    folds = list(islice((each for each in drawn if each.truth.snr > 20 and 4096 <= each.cube.size <= 16_384), 100))
    rng = np.random.default_rng(1)
    for number in range(total):
        place = (rng.uniform(0, 360), np.degrees(np.arcsin(rng.uniform(-1, 1))))
        fold = folds[number % len(folds)]
        moved = replace(fold, position=place, mjd=55_000 + number / 100)
        moved = replace(moved, fold=replace(fold.fold, period_s=fold.fold.period_s * rng.uniform(0.9, 1.1)))
        path = folder / f"beam{number // 1000:03}" / f"candidate{number:06}.phcx"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(moved.file_bytes())


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def time_keys(page, key, pause_s):
    times = []
    for _ in range(60):
        times.append(page.evaluate(TIMED_PRESS, key))
        time.sleep(pause_s)
    return f"{np.median(times):.0f} ms (95 %: {np.percentile(times, 95):.0f} ms)"


def time_page(run, paths):
    start = time.perf_counter()
    server = subprocess.Popen([PSRVOTE, "review", run], stdout=subprocess.PIPE, text=True)
    try:
        address = re.search(r"http://\S+", server.stdout.readline())[0]
        yield "`psrvote review` prints its address", f"{time.perf_counter() - start:.2f} s"
        with sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            opening = seconds(lambda: (page.goto(f"{address}&min_votes=1"), page.wait_for_selector(IDLE)))
            yield f"The page opens with {page.evaluate('state.queue.length'):,} in its queue", f"{opening:.2f} s"
            yield "Next candidate, with no pause", time_keys(page, "ArrowRight", 0)
            yield "Twenty on, which was not read ahead", time_keys(page, "PageDown", 0.15)
            yield "Label, and next candidate", time_keys(page, "5", 0.15)
            write_rows(
                run / "labels.csv",
                COLUMNS,
                [(path, 0, "noise", "2026-01-01T00:00:00Z", 2, id_, "ann", "", "") for path, id_ in paths],
            )
            opening = seconds(lambda: (page.reload(), page.wait_for_selector(IDLE)))
            yield f"The page opens with {len(paths):,} labels", f"{opening:.2f} s"
            yield "Label and next, with that many labels", time_keys(page, "1", 0.15)
            report = run / "report.html"
            opening = seconds(lambda: (page.goto(report.as_uri()), page.wait_for_selector("#plane canvas")))
            yield f"report.html ({report.stat().st_size / 1e6:.2f} MB) opens", f"{opening:.2f} s"
    finally:
        server.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50_000)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the survey and the run for next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        write_pulsars(folder / "survey", 0 if (folder / "run").exists() else options.count)
        command = [PSRVOTE, "run", folder / "survey", "--out", folder / "run", "--images", "none"]
        subprocess.run(command, check=True, capture_output=True)
        (folder / "run" / "labels.csv").unlink(missing_ok=True)
        run = open_run(folder / "run")
        sifting = run.sifting

        print("| Step | Time |\n|---|---|")
        print(f"| Writing report.html | {seconds(report_on, run, sifting):.2f} s |")
        for step, took in time_page(
            run.path, [each for block in run.blocks for each in zip(block.paths(), block.ids(), strict=True)]
        ):
            print(f"| {step} | {took} |", flush=True)


if __name__ == "__main__":
    main()
