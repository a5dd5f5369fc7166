"""What a run records of how it came about."""

import platform
import shlex
import sys
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from psrvote.nets import Model
from psrvote.store.record import ScoreColumns
from psrvote_jobs.clusters.config import ClusterConfig

_LIBRARIES = ("psrvote", "numpy", "numba", "zarr", "distributed", "dask-jobqueue")
_MOST_WORDS = 50


def provenance(
    model: Model, folder: Path | None, scores: ScoreColumns, images: str, config: ClusterConfig
) -> dict[str, str]:
    keys = {"cluster", "stall_seconds"} if config.cluster == "local" else None
    versions = [f"{name} {version(name)}" for name in _LIBRARIES]
    return {
        "command": abridged(["psrvote", *sys.argv[1:]]),
        "started": f"{time.strftime('%F %T %z')} on {platform.node()}, in {Path.cwd()}",
        "model": f"{model.fingerprint} ({folder.absolute() if folder else 'shipped'})",
        "scores": scores.key,
        "images": images,
        "config": config.model_dump_json(include=keys),
        "versions": ", ".join([*versions, f"Python {platform.python_version()}"]),
    }


def abridged(words: Sequence[str]) -> str:
    """A shell's glob may have named thousands of files. The options come after them."""
    if len(words) <= _MOST_WORDS:
        return shlex.join(words)
    return f"{shlex.join(words[: _MOST_WORDS // 2])} ... {shlex.join(words[-_MOST_WORDS // 2 :])}"
