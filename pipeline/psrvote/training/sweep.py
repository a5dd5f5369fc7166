"""The published search for the share of non-pulsars to train with: its figures and its two plots."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from psrvote.atomic import write_atomically
from psrvote.errors import UsageError
from psrvote.evaluation.summaries import Summary, of_records
from psrvote.labelled import Examples
from psrvote.nets.committee import PackedNets
from psrvote.nets.folder import SWEEP_PLOTS, SWEEP_REPORT
from psrvote.nets.memory import group_rows
from psrvote.nets.scaling import Scaling
from psrvote.training.committee import check_examples, fit_layers
from psrvote.training.recipe import Recipe
from psrvote.training.sampling import draw_samples


@dataclass(frozen=True)
class SweepPoint:
    """Means and standard deviations over one share's nets, each tested on what it did not draw."""

    non_pulsar_share: float
    pulsars_drawn: float
    non_pulsars_drawn: float

    non_pulsar_weight: float
    """Above 1 where there were too few non-pulsars to reach the share."""

    completeness: float
    """The share of the pulsars that a net gets right."""

    completeness_std: float
    non_pulsars_right: float
    non_pulsars_right_std: float
    efficiency: float
    efficiency_std: float


def sweep(examples: Examples, recipe: Recipe, out: Path, say: Callable[[str], None]) -> Summary:
    """For each share, draw a training set for each net, and train and test on it repeatedly.

    The table and the plots are written into the folder `out`. Returns the table's main columns.
    """
    assert recipe.sweep is not None
    scores, labels = check_examples(examples.inputs, examples.labels)
    groups = group_rows(scores, examples.sources)
    scaled = Scaling.fit(scores, labels).apply(scores)
    points = []
    for number, share in enumerate(sorted(set(recipe.sweep.shares))):
        variant = recipe.model_copy(update={"non_pulsar_share": share, "lowest_threshold": None})
        drawn = draw_samples(labels, groups, variant)
        pulsars, others = (~drawn & labels).sum(axis=1), (~drawn & ~labels).sum(axis=1)
        if not (pulsars.all() and others.all()):
            raise UsageError("the sweep needs candidates of both classes that a net does not draw; draw fewer")
        tests = []
        for repeat in range(recipe.sweep.repeats):
            random = np.random.default_rng([recipe.seed, 4, number, repeat])
            yes = (PackedNets(fit_layers(scaled, labels, drawn, variant, random)).logits(scaled) > 0) & ~drawn
            found, alarms = (yes & labels).sum(axis=1), (yes & ~labels).sum(axis=1)
            tests.append([found / pulsars, 1 - alarms / others, found / np.maximum(found + alarms, 1)])
        pulsars_drawn, others_drawn = float(labels.sum() - pulsars.mean()), float((~labels).sum() - others.mean())
        weight = pulsars_drawn * share / (1 - share) / others_drawn
        means_and_deviations = np.column_stack([np.mean(tests, axis=(0, 2)), np.std(tests, axis=(0, 2))])
        points.append(SweepPoint(share, pulsars_drawn, others_drawn, weight, *means_and_deviations.ravel().tolist()))
        say(f"Swept {100 * share:g} % of non-pulsars")
    of_records("", list(map(asdict, points))).write(out / SWEEP_REPORT)
    plot_sweep(points, recipe.non_pulsar_share, *(out / name for name in SWEEP_PLOTS))
    shown = ("non_pulsar_share", "non_pulsar_weight", "completeness", "non_pulsars_right", "efficiency")
    rows = [[getattr(point, name) for name in shown] for point in points]
    return Summary("The sweep: means over its nets", shown, rows)


def plot_sweep(points: Sequence[SweepPoint], chosen: float | None, classes: Path, completeness: Path) -> None:
    """Draw two plots against the share: how much of each class is right, and completeness beside efficiency."""
    plots = {
        classes: {"completeness": "Pulsars right", "non_pulsars_right": "Non-pulsars right"},
        completeness: {"completeness": "Completeness", "efficiency": "Precision (efficiency)"},
    }
    shares = [100 * point.non_pulsar_share for point in points]
    for path, curves in plots.items():
        figure = Figure(figsize=(6.4, 4.2), layout="constrained")
        axes = figure.subplots()
        for (name, label), marker in zip(curves.items(), "os", strict=True):
            means = [100 * getattr(point, name) for point in points]
            spreads = [100 * getattr(point, f"{name}_std") for point in points]
            axes.errorbar(shares, means, spreads, marker=marker, markersize=4, capsize=2, label=label)
        if chosen is not None:
            axes.axvline(100 * chosen, color="0.4", linestyle=":", label="Chosen share")
        axes.set(xlabel="Non-pulsars in the training set (%)", ylabel="On the test sets (%, mean ± deviation)")
        axes.grid(alpha=0.3)
        axes.legend()
        with write_atomically(path) as partial:
            figure.savefig(partial, format="png", dpi=130)
