"""From a plot's name, by which CandyJar knows a candidate, to the candidate's file."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from psrvote.formats.names import is_candidate_name
from psrvote.inputs.tables import open_table

PLOT_PATHS = "paths.csv"
"""In a folder that we made for CandyJar, the table that says which candidate each plot shows."""

ENDINGS = r"(\.([A-Za-z][A-Za-z0-9]{1,7}|\d+[a-z]{3,}))+$"


def stem_of(path: str) -> str:
    """What the names of a fold, of its plot and of its cleaned copy share."""
    return re.sub(ENDINGS, "", os.path.basename(path))


@dataclass
class Plotted:
    """The candidates under the folder that a table lies in."""

    folder: Path

    def files_of(self, plot: str) -> list[str]:
        """The files that a plot may show: the one that we plotted, or else those of its name, beside it if any are."""
        if (name := os.path.basename(plot)) in self._ours:
            return [self._ours[name]]
        found = self.by_stem.get(stem_of(name), [])
        beside = os.path.dirname(os.path.normpath(self.folder / plot))
        found = [path for path in found if os.path.dirname(path) == beside] or found
        return list(filter(is_candidate_name, found)) or [path for path in found if not path.endswith(".json")] or found

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        from psrvote.inputs.discovery import Discovery  # It reads lists, which ask for this.

        paths = defaultdict(list)
        for file in Discovery([self.folder]):
            paths[stem_of(file.path)].append(file.path)
        return paths

    @cached_property
    def _ours(self) -> dict[str, str]:
        for folder in self.folder, self.folder.parent:
            if (folder / PLOT_PATHS).is_file():
                rows = (row for _, row in open_table(folder / PLOT_PATHS).rows())
                return {Path(row["png"]).name: row["path"] for row in rows if {"png", "path"} <= row.keys()}
        return {}
