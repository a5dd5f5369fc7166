"""What a run remembers until a command changes it: its model, its shortlist, its images and its catalogues."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from psrvote.errors import Damaged
from psrvote.inputs.catalogues import copy_catalogue
from psrvote.store.folder import RunFolder
from psrvote.store.record import Record, Tally, read_json, write_json


@dataclass(frozen=True)
class Remembered:
    model: str | None = None
    """The fingerprint of the one that was last named. None for the shipped committee, whichever that now is."""

    min_votes: int | None = None
    images: str = "voted"

    origins: dict[str, str] = field(default_factory=dict)
    """By its name in the run, where each catalogue was copied from."""

    @classmethod
    def by(cls, folder: RunFolder) -> "Remembered":
        """A run's settings. If their file is lost, those of its last table are taken."""
        if remembered := read_json(folder.settings, cls):
            return remembered
        with suppress(Damaged):
            record = Record.read(folder.candidates)
            return cls.of_table(record.model, record.tally)
        return cls()

    @classmethod
    def of_table(cls, model: str, tally: Tally) -> "Remembered":
        """The settings that a model's table was made with."""
        is_shipped = tally["provenance"].get("model", "").endswith("(shipped)")
        is_unanimous = tally["shortlist_votes"] == len(tally["counts"]) - 1
        return cls(
            model=None if is_shipped else model,
            min_votes=None if is_unanimous else tally["shortlist_votes"],
            images=tally["provenance"].get("images", cls.images),
        )

    def joined_with(self, named: Sequence[Path], folder: RunFolder) -> dict[str, Path]:
        """By origin and in the order of reading, the run's catalogues and the `named` ones.

        One that is named again replaces its copy, and keeps its place unless they are named in another order.
        """
        again = {str(path.absolute()): path for path in named}
        by_name = {path.resolve().name: origin for origin, path in again.items()}
        kept = {}
        for copy in folder.kept_catalogues():
            # Of a copy whose origin is not on record, the name has to do.
            kept[self.origins.get(copy.name) or by_name.get(self._name_of(copy), str(copy))] = copy
        if [origin for origin in kept if origin in again] != list(again)[: len(kept.keys() & again.keys())]:
            kept = {origin: copy for origin, copy in kept.items() if origin not in again}
        return kept | again

    def save(self, folder: RunFolder, catalogues: dict[str, Path] | None, work: Path) -> None:
        """Remember these settings and, unless they are None, copies of these catalogues in place of the run's."""
        if catalogues is None:
            write_json(folder.settings, self)
            return
        (staging := work / "catalogue").mkdir()
        origins = {}
        for number, (origin, source) in enumerate(catalogues.items(), 1):
            name = self._name_of(source) if source.parent.parent == folder.private else source.resolve().name
            name = f"{number:03}-{name}" if len(catalogues) > 1 else name
            copy_catalogue(source, staging / name)
            if not Path(origin).is_relative_to(folder.private):
                origins[name] = origin
        _put_in_place(folder)  # Those of a command that was killed here.
        staging.rename(folder.next_catalogues)
        write_json(folder.settings, replace(self, origins=origins))
        _put_in_place(folder)

    @staticmethod
    def _name_of(copy: Path) -> str:
        """Without the number that orders several."""
        number, dash, name = copy.name.partition("-")
        return name if dash and len(number) == 3 and number.isdigit() else copy.name


def _put_in_place(folder: RunFolder) -> None:
    """Give new copies of the catalogues the usual name. Until then they are read where they are."""
    if folder.next_catalogues.exists():
        with suppress(FileNotFoundError):
            shutil.rmtree(folder.catalogues)
        folder.next_catalogues.rename(folder.catalogues)
