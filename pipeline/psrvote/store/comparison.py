"""Which of a command's sources the stored plan already has."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

from psrvote.inputs.source import Source
from psrvote.store.plan import Batch, Plan, estimate
from psrvote.store.records import Place

_Planned = tuple[str, Source, str, int]
"""A path, its source, its batch's name and its number there."""


class Comparison:
    """A command's sources against the plan. Both are in path order, so one pass over each is enough."""

    def __init__(self, plan: Plan, scores: Path) -> None:
        self.new = self.changed = self.unchanged = self.left_out = 0
        self.new_candidates = 0
        self._plan = plan
        self._scores = scores
        self._batches: dict[str, Batch] = {}
        self._left_out: dict[str, bytearray] = {}
        self._missing: dict[str, set[int]] = {}

    def unplanned(self, sources: Iterable[Source]) -> Iterator[Source]:
        """The sources that need a new batch. The counts and `batches` are final once they are exhausted."""
        planned = heapq.merge(*map(self._planned, self._plan.generations()), key=itemgetter(0))
        groups = ((path, list(group)) for path, group in groupby(planned, itemgetter(0)))
        path, versions = next(groups, (None, []))
        for source in sources:
            while path is not None and path < source.path:
                self.left_out += 1
                path, versions = next(groups, (None, []))
            if path != source.path:
                self.new += 1
            else:
                found = self._select(source, versions)
                self.unchanged += found
                self.changed += not found
                path, versions = next(groups, (None, []))
                if found:
                    continue
            self.new_candidates += estimate(source)
            yield source
        self.left_out += sum(1 for _ in chain([path] if path else [], groups))

    def batches(self) -> list[Batch]:
        """The stored batches from which anything was selected."""
        return [
            Batch(**{**vars(self._batches[name]), "left_out": f"{int(bits[::-1], 2):x}"})
            for name, bits in sorted(self._left_out.items())
            if b"0" in bits
        ]

    def _planned(self, generation: Iterator[tuple[Batch, Iterator[Source]]]) -> Iterator[_Planned]:
        for batch, sources in generation:
            receipt = Place(self._scores, batch.name, "scores").receipt()
            self._batches[batch.name] = batch
            self._missing[batch.name] = set(receipt.missing if receipt else ())
            self._left_out[batch.name] = bytearray(b"1" * batch.sources)
            for number, source in enumerate(sources):
                yield source.path, source, batch.name, number

    def _select(self, source: Source, versions: list[_Planned]) -> bool:
        """Select the newest planned pieces that make up the whole of `source` as it now is, if any do."""
        pieces = {
            planned.start: (planned.stop, batch, number)
            for _, planned, batch, number in versions
            if planned.version == source.version and number not in self._missing[batch]
        }
        chosen = [pieces.get(0)]
        while chosen[-1] and chosen[-1][0]:
            chosen.append(pieces.get(chosen[-1][0]))
        if not chosen[-1]:
            return False
        for _, batch, number in filter(None, chosen):
            self._left_out[batch][number] = ord("0")
        return True
