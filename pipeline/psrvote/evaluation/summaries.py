"""The tables that `train` and `evaluate` print and write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from psrvote.arrays import Flags
from psrvote.evaluation.judgement import Judgement
from psrvote.evaluation.metrics import Cut, Figures, Rate
from psrvote.inputs.tables import write_rows
from psrvote.nets.model import YES_ABOVE


@dataclass(frozen=True)
class Summary:
    """A small table, to print or to write as CSV."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def write(self, path: Path) -> None:
        write_rows(path, self.columns, self.rows)

    def __str__(self) -> str:
        header = [name.replace("non_", "non-").replace("_", " ") for name in self.columns]
        cells = [header, *([_text(value) for value in row] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join([self.title, *("  ".join(map(str.rjust, row, widths)) for row in cells)])


def own_tests(judgement: Judgement, labels: Flags) -> Summary:
    """How each net does on the candidates that it did not train on."""
    rows = []
    for net, (outputs, unseen) in enumerate(zip(judgement.outputs.T, judgement.judges.T, strict=True), 1):
        yes, truth = outputs[unseen] > YES_ABOVE, labels[unseen]
        shares = [float(flags.mean()) if len(flags) else None for flags in (yes[truth], ~yes[~truth], truth[yes])]
        rows.append([net, int(truth.sum()), int((~truth).sum()), *shares])
    columns = ("net", "pulsars", "non_pulsars", "pulsars_right", "non_pulsars_right", "efficiency")
    return Summary("Each net on the candidates that it did not train on", columns, rows)


def labelled_votes(judgement: Judgement, labels: Flags) -> Summary:
    """How many pulsars and non-pulsars get at least N votes, from all the nets."""
    nets, votes = judgement.outputs.shape[1], (judgement.outputs > YES_ABOVE).sum(axis=1)
    rows = [[n, int((votes[labels] >= n).sum()), int((votes[~labels] >= n).sum())] for n in range(nets, -1, -1)]
    title = "Votes on the training labels (flattering; `psrvote evaluate --folds 5` is honest)"
    return Summary(title, ("min_votes", "pulsars", "non_pulsars"), rows)


def of_records(title: str, records: Sequence[dict[str, Any]]) -> Summary:
    return Summary(title, list(records[0]), [list(record.values()) for record in records])


def describe_figures(figures: Figures, min_votes: int) -> Iterator[str]:
    """The paragraphs that `evaluate` prints."""
    cuts = list(enumerate(figures.by_votes))[:0:-1]
    # The last column of each table needs non-pulsars that are a fair sample of the survey's.
    has_survey_rates = figures.by_votes[0].false_positive_rate.value is not None
    shown = slice(None) if has_survey_rates else slice(-1)
    columns = ["min_votes", "TP", "FN", "FP", "TN", "completeness_(recall)", "false-positive_rate"]
    rows = [[n, *_matrix(cut), cut.recall, cut.false_positive_rate][shown] for n, cut in cuts]
    yield str(Summary("Rates are in per cent, with 95 % intervals.", columns[shown], rows))
    if figures.average_precision.value is not None:
        title = "Among these candidates:"
        if has_survey_rates:
            title = f"The survey is taken to have {figures.survey_ratio:,g} non-pulsars for each pulsar."
        columns = ["min_votes", "precision", "F1", "precision_in_the_survey"]
        rows = [[n, cut.precision, cut.f1, cut.survey_precision][shown] for n, cut in cuts]
        yield str(Summary(title, columns[shown], rows))
        chosen, roc_area = figures.by_votes[min_votes], 100 * (figures.roc_area or 0)
        yield (
            f"Average precision {_text(figures.average_precision)}, ROC area {roc_area:.2f}\n"
            f"With at least {min_votes} of {len(cuts)} votes: F1 {_text(chosen.f1)}, "
            f"recall {_text(chosen.recall)}, precision {_text(chosen.precision)}"
        )
    if figures.at_that_probability is not None and (least := figures.votes_for_completeness) is not None:
        by_votes = f"at least {least} votes: {_outcome(figures.by_votes[least])}"
        yield (
            f"For a completeness of {100 * figures.completeness:g} %, keep\n"
            f"  {by_votes if least else 'no vote threshold: too many pulsars got no vote'}\n"
            f"  or a probability of at least {figures.probability_for_completeness:.6g}: "
            f"{_outcome(figures.at_that_probability)}"
        )


def figures_as_json(figures: Figures, min_votes: int) -> dict[str, Any]:
    """What `evaluate --json` writes."""
    at_probability = figures.at_that_probability
    return {
        "pulsars": figures.pulsars,
        "non_pulsars": figures.non_pulsars,
        **_flat({"average_precision": figures.average_precision}),
        "roc_area": figures.roc_area,
        "survey_ratio": figures.survey_ratio,
        "min_votes": min_votes,
        **_flat(vars(figures.by_votes[min_votes])),
        "thresholds": [{"min_votes": n, **_flat(vars(cut))} for n, cut in enumerate(figures.by_votes)][::-1],
        "wanted_completeness": {
            "completeness": figures.completeness,
            "min_votes": figures.votes_for_completeness,
            "min_probability": figures.probability_for_completeness,
            "at_min_probability": _flat(vars(at_probability)) if at_probability else None,
        },
    }


def _flat(values: dict[str, Any]) -> dict[str, Any]:
    """The values, with each rate's interval under a name of its own."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Rate):
            flat |= {name: value.value, f"{name}_interval": [value.low, value.high]}
        else:
            flat[name] = value
    return flat


def _matrix(cut: Cut) -> tuple[int, int, int, int]:
    return cut.true_positives, cut.false_negatives, cut.false_positives, cut.true_negatives


def _outcome(cut: Cut) -> str:
    passed = f"false-positive rate {_text(cut.false_positive_rate)}"
    if cut.false_positive_rate.value is None:
        passed = f"{cut.false_positives:,} of these non-pulsars"
    return f"completeness {_text(cut.recall)}, {passed}"


def _text(value: object) -> str:
    if isinstance(value, Rate):
        if value.value is None:
            return "-"
        middle, low, high = ("?" if share is None else _percent(share) for share in value)
        return f"{middle} ({low}-{high})"
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else str(value)


def _percent(share: float) -> str:
    return f"{100 * share:.1f}" if share >= 0.01 or not share else f"{100 * share:.2g}"
