"""Running the `psrvote` command and measuring all of its processes, for run.py and scale.py."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PSRVOTE = str(Path(sys.executable).with_name("psrvote"))


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    driver_mib: float
    worker_mib: float


def psrvote(*arguments: object, env: dict[str, str] | None = None, cores: int | None = None) -> Cost:
    """Run the command, on only `cores` cores if that is given. CPU time and memory are sampled."""
    pin = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))] if cores else []
    cpu: dict[int, float] = {}
    memory: dict[int, int] = {}
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        driver = psutil.Popen([*pin, PSRVOTE, *map(str, arguments)], stdout=log, stderr=log, env=env)
        while driver.poll() is None:
            with suppress(psutil.Error):
                for process in (driver, *driver.children(recursive=True)):
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    memory[process.pid] = max(memory.get(process.pid, 0), _peak_kib(process.pid))
            for _ in range(20):
                if driver.poll() is None:
                    time.sleep(0.005)
        wall = time.perf_counter() - began
        if driver.returncode:
            log.seek(0)
            raise subprocess.CalledProcessError(driver.returncode, log.read())
    return Cost(wall, sum(cpu.values()), memory.pop(driver.pid) / 1024, max(memory.values(), default=0) / 1024)


def _peak_kib(pid: int) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return 0


def link_survey(originals: list[Path], folder: Path, count: int) -> list[str]:
    """`count` hard links to copies of some files, a thousand to a folder. psrvote reads each anew."""
    paths = []
    for index in range(count):
        original = originals[index % len(originals)]
        # ext4 allows 65,000 links to a file.
        copy = folder.with_name(f"{folder.name}-copies") / f"{index // (50_000 * len(originals))}-{original.name}"
        beam = folder / f"beam{index // 1000:05}"
        if index % 1000 == 0:
            beam.mkdir(parents=True)
        if index % (50_000 * len(originals)) < len(originals):
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(original, copy)
        paths.append(f"{beam}/{index:08}-{original.name}")
        os.link(copy, paths[-1])
    return paths
