"""Formats and score sets that other packages bring."""

from importlib.metadata import entry_points
from typing import Any

from psrvote.errors import UsageError


def plugins(group: str) -> list[Any]:
    """What the entry points of this group name. Going on without one would pass over its files."""
    loaded = []
    for point in sorted(entry_points(group=group), key=lambda point: point.name):
        try:
            loaded.append(point.load())
        except Exception as error:
            raise UsageError(f"the plug-in {point.value} cannot be loaded ({error!r}); mend or uninstall it") from error
    return loaded
