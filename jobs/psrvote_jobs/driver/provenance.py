"""What a run records of how it came about."""

import platform
import shlex
import sys
import time
from collections.abc import Sequence
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from psrvote.nets import Model
from psrvote.store.record import ScoreColumns
from psrvote_jobs.clusters.config import ClusterConfig

_LIBRARIES = ("psrvote", "numpy", "numba", "zarr", "distributed", "dask-jobqueue")
_MOST_FILES = 20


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
    """A shell's pattern may have named thousands of files. Every option stays, with its value, wherever it stands."""
    kept: list[str] = []
    others = 0
    for before, word in pairwise(["", *words]):
        others += not (is_option := word.startswith("-") or (before.startswith("-") and "=" not in before))
        if is_option or others <= _MOST_FILES:
            kept.append(shlex.quote(word))
        elif others == _MOST_FILES + 1:
            kept.append("...")
    return " ".join(kept)
