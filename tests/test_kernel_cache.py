import os
import subprocess
import sys

KERNEL = """
import sys
from pathlib import Path
import numba
from psrvote.kernel_cache import cache_on_disk, fall_back_to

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


def test_a_kernel_is_compiled_again_when_one_that_it_imports_has_changed(tmp_path):
    header = "from psrvote.compiled import kernel\n"
    (tmp_path / "outer.py").write_text(
        header + "from inner import inner\n@kernel\ndef outer(): return inner()\nprint(outer())"
    )
    for value in (1, 22):
        (tmp_path / "inner.py").write_text(header + f"@kernel\ndef inner(): return {value}")
        assert int(subprocess.check_output([sys.executable, tmp_path / "outer.py"])) == value
