"""Imports, which are most of what a command on a few files costs."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """A context for a process's first imports of the library."""
    gc.disable()  # Imports make many objects and no garbage.
    try:
        _spare_arrow_pandas()
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)  # Nor is any worth looking for when the process ends.


class _NoPandas:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _spare_arrow_pandas() -> None:
    """Arrow imports pandas for its first array, to see whether that is a Series. If it finds none, it stops looking."""
    import pyarrow as pa

    sys.meta_path.insert(0, hiding := _NoPandas())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(hiding)
