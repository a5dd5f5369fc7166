"""With `linking.py`, all that psrvote uses of numba beyond its public interface. It makes the cache safe to share.

pyproject.toml bounds numba's version, and tests/test_internals.py fails when any of it changes.

By itself, numba lets a hundred workers all compile, lets their writes race, and fails on import if it finds no
folder that it may write to. It also runs stale code after an upgrade that changes only what a kernel imports.
It numbers a kernel's files as they come, so that where locks fail, one CPU's index can point at another's code.
"""

import errno
import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import cgutils as cgutils
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

_LOCK_WAIT_S = 120
_OPTIONS = [
    hashlib.sha256(Path(__file__).with_name(name).read_bytes()).digest() for name in ("compiled.py", "linking.py")
]
_SPARE = "PSRVOTE_SPARE_KERNEL_CACHE"  # In the environment, so that child processes have it too.


class _SharedCache(FunctionCache):
    """The first process that misses a kernel compiles it. The others wait for it, and load the result."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._folder = Path(self.cache_path, _kind_of_cpu())
        with suppress(OSError):
            self._folder.mkdir()
            shutil.copymode(self.cache_path, self._folder)  # Teammates who share the cache write here too.
        self._lock = Path(self._folder, f"{function.__module__}.{function.__name__}.lock")
        self._held = ExitStack()

    def load_overload(self, signature: Any, context: Any) -> Any:
        load_runtime()  # It needs no lock.
        self._choose_files(signature)
        for mode in (fcntl.LOCK_SH, fcntl.LOCK_EX):
            self._take(mode)
            with suppress(Exception):  # A damaged file is only a miss.
                if (compiled := self._load_overload(signature, context)) is not None:
                    self._held.close()
                    return compiled
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._choose_files(signature)
        with self._held, suppress(OSError):  # On a full disk, the kernel still runs.
            try:
                super().save_overload(signature, compiled)
            except Exception:
                self.flush()  # A damaged index would otherwise stay for ever.

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return (*super()._index_key(signature, codegen), _ingredients(self._py_func), *_OPTIONS)

    def _choose_files(self, signature: Any) -> None:
        """Name the files by all that their code depends on, so that writers who race write the same."""
        depends_on = repr((signature, _ingredients(self._py_func), _OPTIONS, numba.__version__))
        name = f"{self._impl.filename_base}-{_short_hash(depends_on)}"
        self._cache_file = IndexDataCacheFile(str(self._folder), name, self._impl.locator.get_source_stamp())

    def _take(self, mode: int) -> None:
        """Take the kernel's lock. Where locks do not work, or their holder has stalled, go on without."""
        self._held.close()
        give_up = time.monotonic() + _LOCK_WAIT_S
        with suppress(OSError):
            file = self._held.enter_context(self._lock.open("a+"))
            while time.monotonic() < give_up:
                try:
                    fcntl.lockf(file, mode | fcntl.LOCK_NB)
                    return
                except OSError as error:
                    if error.errno not in (errno.EACCES, errno.EAGAIN):
                        raise
                time.sleep(0.02)


def _kind_of_cpu() -> str:
    """A folder's name for the CPU that numba compiles for. Those of one name may differ in their features."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    return f"{name}-{_short_hash(f'{triple} {features}')}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def _ingredients(function: Any) -> bytes:
    """A hash of a kernel's source file, and of the kernels, constants and tuple types that it uses."""
    digest = hashlib.sha256(_source(function.__code__.co_filename))
    for value in map(function.__globals__.get, function.__code__.co_names):
        if hasattr(value, "py_func"):  # Another kernel.
            digest.update(_ingredients(value.py_func))
        elif hasattr(value, "_defn"):  # An intrinsic.
            digest.update(_ingredients(value._defn))
        elif hasattr(value, "_fields"):  # A named tuple's type.
            digest.update(repr(value._fields).encode())
        elif isinstance(value, np.ndarray | np.generic):
            digest.update(value.tobytes())
        elif isinstance(value, int | float | tuple):
            digest.update(repr(value).encode())
    return digest.digest()


@cache
def _source(path: str) -> bytes:
    return Path(path).read_bytes()


class _DeferredCache(NullCache):
    """A cache that finds its folder only once its kernel is needed, since that costs numba a trial write."""

    def __init__(self, function: Any) -> None:
        self._function = function
        _source(function.__code__.co_filename)  # Now, before an upgrade can replace it.

    @cached_property
    def _cache(self) -> Any:
        with suppress(RuntimeError):
            return _SharedCache(self._function)
        with suppress(KeyError, RuntimeError):
            os.environ["NUMBA_CACHE_DIR"] = os.environ[_SPARE]
            numba.config.reload_config()
            return _SharedCache(self._function)
        return NullCache()

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self._cache.load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._cache.save_overload(signature, compiled)


def cache_on_disk(kernel: Any) -> Any:
    """Keep a numba function's code in NUMBA_CACHE_DIR, beside its source or in the user's cache folder."""
    kernel._cache = _DeferredCache(kernel.py_func)
    return kernel


def load_runtime() -> None:
    """Load all of numba that a kernel from the cache needs. numba itself would also load all that compiling needs."""
    rtsys.initialize(cpu_target.target_context)


def fall_back_to(folder: Path) -> None:
    """Cache in `folder` if none of the usual places can be written, as on nodes with a read-only home."""
    os.environ[_SPARE] = str(folder)


class _Compiling(event.Listener):
    def __init__(self, tell: Callable[[bool], None]) -> None:
        self._tell = tell
        self._depth = 0

    def on_start(self, _: event.Event) -> None:
        self._depth += 1
        if self._depth == 1:
            self._tell(True)

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._tell(False)


def telling_of_compilation(tell: Callable[[bool], None], or_loading: bool = True) -> AbstractContextManager[None]:
    """A context in which `tell` hears True when numba begins to compile or load a kernel, and False when it is done."""
    return event.install_listener("numba:compiler_lock" if or_loading else "numba:compile", _Compiling(tell))
