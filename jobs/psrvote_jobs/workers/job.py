"""What every job has in common. A job writes only its own blocks, and may run twice."""

from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from psrvote.models import load_model
from psrvote.nets import Model
from psrvote.scores import PHYSICAL, get_score_set
from psrvote.store.block import Block
from psrvote.store.folder import RunFolder, scores_key
from psrvote.store.plan import Plan
from psrvote.store.records import Entry, Kind, Place, Table


@dataclass(frozen=True)
class Setting:
    """All that a worker needs to know of a run."""

    folder: RunFolder

    fingerprint: str
    """The model's. Workers load the run's own copy, which no retraining can change under them."""

    score_set: str | None
    """None for a model on a table's own columns."""

    columns: tuple[str, ...]

    scores_key: str
    all_panels: bool
    stall_s: float

    @classmethod
    def of(cls, folder: RunFolder, model: Model, all_panels: bool, stall_s: float) -> "Setting":
        name, version, columns = model.score_set, None, model.columns
        if model.input == "panels":
            name, all_panels = PHYSICAL.name, True
        if name is not None:
            scores = get_score_set(name)
            version, columns = scores.version, scores.columns
            if model.input == "scores":
                model.check(name, version, columns)
        return cls(folder, model.fingerprint, name, columns, scores_key(name, version, columns), all_panels, stall_s)

    def with_earlier_scores(self, model: Model) -> list["Setting"]:
        """For each stored version of the score set, from before it grew, that has all that the model needs."""
        if self.score_set is None:
            return []
        version, needed = get_score_set(self.score_set).version, model.columns if model.input == "scores" else ()
        tables = (Table.read(self.folder.table(each)) for each in self.folder.models_with_tables())
        held = {each.scores: each.columns for each in tables if each and each.holds(self.score_set, version, needed)}
        held.pop(self.scores_key, None)
        return [replace(self, scores_key=key, columns=tuple(columns)) for key, columns in held.items()]

    @property
    def model(self) -> Model:
        return _load_model(self.folder.model(self.fingerprint))

    @property
    def plan(self) -> Plan:
        return Plan(self.folder.plan)

    @property
    def scores(self) -> Path:
        return self.folder.scores(self.scores_key)

    @property
    def votes(self) -> Path:
        return self.folder.votes(self.fingerprint)

    def place(self, block: str, kind: Kind) -> Place:
        return Place(self.votes if kind in ("votes", "images") else self.scores, block, kind)

    def block(self, entry: Entry) -> Block:
        return Block(self.scores, self.votes, entry)


_load_model = cache(load_model)


@dataclass(frozen=True)
class Job:
    """One task on the dashboard."""

    stage: ClassVar[str]
    priority: ClassVar[int] = 0

    failures: int = field(default=0, kw_only=True)
    """How often it has raised or lost its worker."""

    @property
    def subject(self) -> str:
        """What it works on, for messages."""
        raise NotImplementedError

    def run(self) -> Any:
        raise NotImplementedError
