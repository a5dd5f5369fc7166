"""What psrvote relies on in numba, dask and dask-jobqueue that their docs do not promise."""

import asyncio
import inspect
import os
import platform
import re
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.config
import numpy as np
import pytest
from distributed import Client, Security
from numba.core.caching import FunctionCache

from psrvote.kernels.compiled import kernel
from psrvote.kernels.linking import Kernel
from psrvote.kernels.room import spacious
from psrvote_jobs.internals import submit_queued, submitting_with
from running import wait_until

KERNEL = """
import sys
from pathlib import Path
import numba
from psrvote.kernels.internals import cache_on_disk, fall_back_to

@cache_on_disk
@numba.njit
def total(count):
    return sum([n * n for n in range(count)])

fall_back_to(Path(sys.argv[1]))
assert total(4) == 14
print(sum(total.stats.cache_misses.values()))
"""


def compilations(folder, processes, **env):
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | env
    command = [sys.executable, folder / "kernel.py", folder / "spare"]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE, env=env) for _ in range(processes)]
    return sum(int(process.communicate()[0]) for process in started)


def test_workers_that_start_at_once_with_nowhere_to_write_compile_once_and_a_damaged_cache_is_mended(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "__pycache__").touch()  # Root may write anywhere, but not into a file.
    homeless = {"HOME": "/dev/null", "XDG_CACHE_HOME": "/dev/null"}
    assert compilations(tmp_path, 4, **homeless) == 1
    next((tmp_path / "spare").rglob("*.nbc")).write_bytes(b"damaged")
    assert compilations(tmp_path, 2, **homeless) == 1


ON_SOME_CPU = """
import errno, fcntl, sys
from numba.extending import intrinsic
from numba import int64
from psrvote.kernels.compiled import kernel

def refuse(*_):
    raise OSError(errno.ENOSYS, "as on Lustre without locks")

@intrinsic
def has_avx2(_):
    return int64(), lambda target, *_: target.get_constant(int64, target.codegen().magic_tuple()[2].count("+avx2"))

@kernel
def built_for(number):
    return number + has_avx2()

if sys.argv[2] == "no locks":
    fcntl.lockf = refuse
print(built_for(eval(sys.argv[1])), sum(built_for.stats.cache_misses.values()))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the CPUs that it names are x86-64")
@pytest.mark.parametrize(
    ("other", "its_result", "locks"),
    [
        (("haswell", "+avx2", "10"), "11", "no locks"),
        (("x86-64", "+avx2", "10"), "11", "locks"),
        (("x86-64", "", "0.5"), "0.5", "no locks"),
    ],
)
def test_two_cpus_or_signatures_that_race_for_one_cache_each_get_their_own_code(tmp_path, locks, other, its_result):
    (tmp_path / "kernel.py").write_text(ON_SOME_CPU)

    def run(cache, cpu, features, number):
        env = {"NUMBA_CACHE_DIR": str(tmp_path / cache), "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
        command = [sys.executable, tmp_path / "kernel.py", number, locks]
        return subprocess.check_output(command, env=os.environ | env, text=True).split()

    plain = "x86-64", "", "10"
    assert run("home", *plain) == ["10", "1"] and run("unseen", *other) == [its_result, "1"]
    # Each found the cache empty. One's index was the last to be written, and the other's code.
    for file in (tmp_path / "unseen").rglob("*.nb?"):
        shared = tmp_path / "home" / file.relative_to(tmp_path / "unseen")
        if file.suffix == ".nbc" or not shared.exists():
            shared.parent.mkdir(exist_ok=True)
            shared.write_bytes(file.read_bytes())
    assert run("home", *plain) == ["10", "0"] and run("home", *other) == [its_result, "0"]
    assert len({file.parent for file in (tmp_path / "home").rglob("*.nbc")}) == len({plain[:2], other[:2]})


def test_a_kernel_is_compiled_again_when_one_that_it_imports_has_changed(tmp_path):
    header = "from psrvote.kernels.compiled import kernel\n"
    (tmp_path / "outer.py").write_text(
        header + "from inner import inner\n@kernel\ndef outer(): return inner()\nprint(outer())"
    )
    for value in (1, 22):
        (tmp_path / "inner.py").write_text(header + f"@kernel\ndef inner(): return {value}")
        assert int(subprocess.check_output([sys.executable, tmp_path / "outer.py"])) == value


def connected(key):
    """The client's and the server's end of a TLS connection."""
    near, far = socket.socketpair()
    server = key.get_listen_args("scheduler")["ssl_context"]
    with ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(server.wrap_socket, far, server_side=True)
        return key.get_connection_args("worker")["ssl_context"].wrap_socket(near), accepted.result()


def test_a_broken_pipe_on_one_connection_leaves_another_alone():
    """Without the remedy this fails in the conda environment, with Python 3.11.17 and OpenSSL 3.6."""
    key = Security.temporary()
    (its_peer, healthy), (broken, gone) = connected(key), connected(key)
    with healthy, its_peer, broken:
        gone.close()
        with pytest.raises(OSError):
            broken.send(b"anyone there?")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)


def test_numbas_cache_still_has_the_methods_that_we_override():
    expected = {"load_overload": 3, "_load_overload": 3, "save_overload": 3, "_index_key": 3}
    assert {name: len(inspect.signature(getattr(FunctionCache, name)).parameters) for name in expected} == expected


def test_dask_still_has_the_two_values_that_we_set():
    code = "import distributed as d; d.nanny.WorkerProcess._init_msg_interval, d.utils._forkserver_preload_set"
    subprocess.run([sys.executable, "-c", code], check=True)


GO = threading.Event()


def held():
    import sys

    return sys.modules[__name__].GO.wait(60)


def test_a_worker_is_given_one_job_at_a_time_however_few_there_are():
    """If it had two, its death would be blamed on both."""
    saturation = {"distributed.scheduler.worker-saturation": 1.0}
    with (
        dask.config.set(saturation),
        Client(
            processes=False, n_workers=1, threads_per_worker=1, host="tcp://127.0.0.1", dashboard_address=None
        ) as client,
    ):
        futures = [submit_queued(client, ("score", number), held) for number in range(2)]
        scheduler = client.cluster.scheduler
        wait_until(
            lambda: len(scheduler.tasks) == 2 and "processing" in {each.state for each in scheduler.tasks.values()}
        )
        states = sorted(each.state for each in scheduler.tasks.values())
        GO.set()
        assert states == ["processing", "queued"] and client.gather(futures) == [True, True]


def test_dask_does_not_hash_what_a_job_holds():
    class Job:
        def __call__(self):
            return "done"

        def __dask_tokenize__(self):
            raise AssertionError("hashed")

    with Client(processes=False, n_workers=1, host="tcp://127.0.0.1", dashboard_address=None) as client:
        assert submit_queued(client, ("sift", 0), Job()).result() == "done"


def test_a_worker_job_is_submitted_by_our_own_command():
    scripts = []

    def submit(script):
        scripts.append(Path(script).read_text())
        return "sbatch: a site's banner, 2027\nSubmitted batch job 42"

    job = submitting_with(submit)("tls://127.0.0.1:1", name="a", cores=1, memory="1GB")
    job.cancel_command = "true"
    asyncio.run(job.start())
    assert job.job_id == "42" and "#SBATCH" in scripts[0]


@kernel
def _scaled(values, factor):
    scaled = spacious((len(values),))
    for k in range(len(values)):
        scaled[k] = factor * values[k]
    return scaled


@kernel
def _scaled_twice(values):
    return _scaled(_scaled(values, 2), 3), values


def test_a_kernels_parts_are_compiled_once_and_its_arrays_are_counted_rightly():
    values = np.arange(5, dtype=np.float32)
    uncached = Kernel(_scaled_twice.py_func)
    before = sys.getrefcount(values)
    scaled, same = uncached(values)
    assert scaled.tolist() == [0, 6, 12, 18, 24] and scaled.ctypes.data % 64 == 0 and same is values
    del same
    assert sys.getrefcount(values) == before
    assert len(_scaled._as_part.overloads) == 1 and not _scaled.overloads
    code = uncached.inspect_asm(uncached.signatures[0])
    assert "NRT_decref" in code and not re.search(r"\block\b", code)


def test_refining_and_scoring_leak_no_memory():
    code = """
import psrvote
from numba.core.runtime import rtsys
from psrvote.simulate import draw
psrvote.score(psrvote.refine(draw(1, index).candidate()) for index in range(60))
psrvote.score(draw(1, index).candidate() for index in range(60))
stats = rtsys.get_allocation_stats()
print(stats.mi_alloc, stats.mi_alloc - stats.mi_free)
"""
    made, left = map(
        int, subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"NUMBA_NRT_STATS": "1"}).split()
    )
    assert made > 5000 and left < 10
