"""Formats and score sets that other packages bring."""

from importlib.metadata import entry_points
from typing import Any

from psrvote.errors import UsageError


def plugins(group: str) -> list[Any]:
    """Load the entry points of this group. One that fails is an error, or a run would pass over its files."""
    loaded = []
    for point in sorted(entry_points(group=group), key=lambda point: point.name):
        try:
            loaded.append(point.load())
        except Exception as error:
            raise UsageError(f"the plug-in {point.value} cannot be loaded ({error!r}); mend or uninstall it") from error
    return loaded
