"""What `train` does with some labels, and what `evaluate --folds` therefore does with each fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from psrvote import config
from psrvote.arrays import Integers
from psrvote.errors import UsageError
from psrvote.evaluation import judge, summaries
from psrvote.labelled import Examples, load_examples
from psrvote.labelled.examples import PANELS
from psrvote.nets import Committee, Model
from psrvote.nets.folder import MEMORY, NETS_REPORT, VOTES_REPORT
from psrvote.nets.loading import load_model, shipped_committee
from psrvote.training.committee import adapt, train
from psrvote.training.images.committee import train as train_on_panels
from psrvote.training.recipe import ImageRecipe, Recipe

SCRATCH = "scratch"


def _choose_recipe(path: Path | None, score_set: str | None) -> Recipe | ImageRecipe:
    """The recipe in a file, or else the default for nets on this score set."""
    if path is None:
        return ImageRecipe() if score_set == PANELS else Recipe()
    settings = config.read(path)
    on_panels = settings.get("input") == PANELS
    kind: type[Recipe | ImageRecipe] = ImageRecipe if on_panels else Recipe
    recipe = config.validate(settings, kind, str(path))
    if score_set is not None and (score_set == PANELS) != on_panels:
        raise UsageError(f"{path} is a recipe for nets on {recipe.input}, so --scores {score_set} does not fit")
    return recipe


@dataclass(frozen=True)
class Trainer:
    """Labelled examples, and the way to make a model of them."""

    examples: Examples
    recipe: Recipe | ImageRecipe

    start: Committee | None
    """The committee to adapt. Of the recipe, only the seed then counts."""

    @classmethod
    def plan(
        cls,
        labelled: Sequence[Path],
        score_set: str | None,
        recipe_path: Path | None,
        start: str | None,
        seed: int | None,
        extra_columns: Sequence[str],
        scratch: Path | None = None,
    ) -> "Trainer":
        """Read the labels. With no recipe and no `start`, physical scores adapt the shipped committee."""
        recipe = _choose_recipe(recipe_path, score_set)
        if seed is not None:
            recipe = recipe.model_copy(update={"seed": seed})
        if start not in (None, SCRATCH):
            model = load_model(start)
            changes_it = recipe_path or extra_columns or score_set not in (None, model.score_set)
            if changes_it or not isinstance(model, Committee):
                raise UsageError("--from adapts a committee on scores, and keeps its recipe and its columns")
            return cls(load_examples(labelled, model=model), recipe, model)
        if recipe.input == PANELS:
            score_set = PANELS
        examples = load_examples(labelled, score_set, scratch=scratch, extra_columns=extra_columns)
        shipped = shipped_committee()
        if start or recipe_path or examples.columns != shipped.columns:
            return cls(examples, recipe, None)
        return cls(examples, recipe, shipped)

    def describe(self) -> str:
        """What is to be trained, in a few words."""
        examples = self.examples
        reads = f"the {examples.score_set} scores" if examples.score_set else f"{len(examples.columns)} columns"
        if self.start is not None:
            return f"{self.start.size} nets on {reads}, adapted from the committee {self.start.fingerprint}"
        nets = "1 new net" if self.recipe.nets == 1 else f"{self.recipe.nets} new nets"
        return f"{nets} on {PANELS if self.recipe.input == PANELS else reads}"

    def fit(self, rows: Integers | None = None, checkpoint: Path | None = None) -> Model:
        """A model trained on these rows, or on all. Nets on panels resume from `checkpoint`."""
        examples = self.examples
        if isinstance(self.recipe, ImageRecipe):
            return train_on_panels(
                examples.inputs,
                examples.labels,
                self.recipe,
                sources=examples.sources,
                rows=rows,
                checkpoint=checkpoint,
                progress=True,
            )
        rows = np.arange(len(examples.labels)) if rows is None else rows
        scores, labels = examples.inputs[rows], examples.labels[rows]
        sources = [examples.sources[row] for row in rows.tolist()]
        if self.start is not None:
            return adapt(self.start, scores, labels, sources=sources, seed=self.recipe.seed)
        return train(
            scores, labels, self.recipe, score_set=examples.score_set, columns=examples.columns, sources=sources
        )

    def report(self, model: Model, out: Path) -> Iterator[str]:
        """Write tables of how the model does on its labels into its folder, and give the paragraphs to print."""
        judgement, labels, training = judge(model, self.examples), self.examples.labels, model.card.training
        tables = {VOTES_REPORT: summaries.labelled_votes(judgement, labels)}
        if tests := training.get("test"):
            tables[NETS_REPORT] = summaries.of_records("Each network on the recipe's test split", tests)
        elif MEMORY in model.extras:
            tables[NETS_REPORT] = summaries.own_tests(judgement, labels)
        for name, table in tables.items():
            table.write(out / name)
            yield str(table)
        if isinstance(self.recipe, Recipe) and (share := self.recipe.non_pulsar_share):
            pulsars, others = training["pulsars_per_net"][0], training["non_pulsars_per_net"][0]
            if (weight := pulsars * share / (1 - share) / others) > 1.01:
                yield (
                    f"Too few non-pulsars for a share of {100 * share:g} %: each net drew {pulsars:,} pulsars "
                    f"and {others:,} non-pulsars, and each non-pulsar counted {weight:.2f} times."
                )
