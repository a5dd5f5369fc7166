"""Running the `psrvote` command, measuring all of its processes, and the floor to compare them with."""

import gzip
import os
import select
import struct
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
from isal import igzip, isal_zlib

from psrvote.formats.pfd import Pfd

PSRVOTE = str(Path(sys.executable).with_name("psrvote"))


_AS_GZIP_DOES = partial(gzip.compress, compresslevel=6)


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
        # Sampling takes a core from a worker, so it is seldom; the end is seen at once all the same.
        with open(os.pidfd_open(driver.pid)) as ended:  # noqa: PTH123
            while not select.select([ended], [], [], 0.2)[0]:
                with suppress(psutil.Error):
                    for process in (driver, *driver.children(recursive=True)):
                        cpu[process.pid] = sum(process.cpu_times()[:2])
                        memory[process.pid] = max(memory.get(process.pid, 0), _peak_kib(process.pid))
        wall = time.perf_counter() - began
        driver.wait()
        if driver.returncode:
            log.seek(0)
            raise subprocess.CalledProcessError(driver.returncode, log.read())
    return Cost(wall, sum(cpu.values()), memory.pop(driver.pid, 0) / 1024, max(memory.values(), default=0) / 1024)


def _peak_kib(pid: int) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return 0


def inflating_us(archive: Path, members: int) -> float:
    """CPU µs a member for one core to inflate it with ISA-L."""
    began = time.process_time()
    with igzip.open(archive) as file:
        while file.read(1 << 20):
            pass
    return 1e6 * (time.process_time() - began) / members


def pack(folder: Path, suffix: str) -> Path:
    path = folder.with_name(folder.name + suffix)
    with (
        (igzip.open if suffix == ".tar.gz" else open)(path, "wb") as file,
        tarfile.open(fileobj=file, mode="w", dereference=True, format=tarfile.GNU_FORMAT) as archive,
    ):
        archive.add(folder, "survey")
    os.sync()  # Writing it out would take a core from the first command.
    return path


def floor_us(paths: list[str]) -> float:
    """CPU µs for one core to read a file and inflate it with ISA-L or, if it is not gzipped, to sum it once."""
    times = []
    for _ in range(3):
        began = time.process_time()
        for path in paths:
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                data = file.read()
            if path.endswith(".gz"):
                isal_zlib.decompress(data, 31)
            else:
                np.frombuffer(data, np.uint64, len(data) // 8).sum()
        times.append(time.process_time() - began)
    return 1e6 * min(times) / len(paths)


def copy_survey(originals: list[Path], folder: Path, count: int, compress=_AS_GZIP_DOES) -> list[str]:
    """`count` files that all differ, a thousand to a folder, so that none is a copy or stays in the cache."""
    paths = [f"{folder}/beam{n // 1000:05}/{n:08}-{originals[n % len(originals)].name}" for n in range(count)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(_copy, compress), cycle(originals), paths, range(count)))
    os.sync()
    return paths


def _copy(compress, original: Path, path: str, number: int) -> None:
    """With the observation begun a little later, by `number`, or with `number` in a comment or in the last samples."""
    data = igzip.decompress(original.read_bytes()) if path.endswith(".gz") else original.read_bytes()
    if ".phcx" in original.name:
        data = data.replace(b"</MjdStart>", b"%07d</MjdStart>" % number)
    elif ".pfd" in original.name:
        mjd = Pfd.of(data).mjd
        data = data.replace(struct.pack("d", mjd), struct.pack("d", mjd + 1e-8 * number), 1)
    elif not data.startswith(b"SIMPLE"):
        data = data[:-4] + number.to_bytes(4)
    else:
        data = data[:70] + b"/ %08d" % number + data[80:]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(compress(data) if path.endswith(".gz") else data)
