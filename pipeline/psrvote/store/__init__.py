"""A run on disk. docs/reference/stored-formats.md describes every file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from psrvote.store.files import Damaged

if TYPE_CHECKING:
    from psrvote.store.block import Block
    from psrvote.store.run import Run, open_run

__all__ = ["Block", "Damaged", "Run", "open_run"]


def __getattr__(name: str) -> Any:
    # `psrvote status` reads a run's records, and should not wait for zarr.
    if name in ("Block", "Run", "open_run"):
        return getattr(import_module("psrvote.store.run"), name)
    raise AttributeError(f"module 'psrvote.store' has no attribute {name!r}")
