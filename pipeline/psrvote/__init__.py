"""Read pulsar candidates, score them and let a committee of nets vote."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psrvote.candidate import Candidate as Candidate
    from psrvote.errors import BadCandidate as BadCandidate
    from psrvote.errors import PsrvoteError as PsrvoteError
    from psrvote.formats import read as read
    from psrvote.inputs import score_inputs as score_inputs
    from psrvote.nets.loading import load_model as load_model
    from psrvote.refining import Refined as Refined
    from psrvote.run import open_run as open_run
    from psrvote.scores import score as score
    from psrvote.scores.examining import refine as refine

# Imported on first use, so that `psrvote --help` does not wait for numba.
_HOMES = {
    "BadCandidate": "errors",
    "Candidate": "candidate",
    "PsrvoteError": "errors",
    "Refined": "refining",
    "load_model": "nets.loading",
    "open_run": "run",
    "read": "formats",
    "refine": "scores.examining",
    "score": "scores",
    "score_inputs": "inputs",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'psrvote' has no attribute {name!r}")
    return getattr(import_module(f"psrvote.{_HOMES[name]}"), name)
