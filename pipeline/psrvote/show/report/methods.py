"""The report's paragraph for a paper: what was done to the candidates, with what, and how it was measured."""

import re

from psrvote.columns import as_array
from psrvote.run import Run
from psrvote.sifting.outcome import Sifting
from psrvote.simulate.injection.completeness import Injections, share_kept

_QUANTITIES = {
    "snr": ("S/N", ""),
    "period_s": ("period", " s"),
    "dm": ("DM", " pc cm⁻³"),
    "duty_cycle": ("duty cycle", ""),
    "scattering_s": ("scattering time", " s"),
}


def methods(run: Run, sifting: Sifting, injections: Injections | None) -> str:
    sentences = [_voting(run), _matching(sifting.catalogue)]
    if injections:
        sentences += [_population(injections), _recovery(injections, run.shortlist_votes)]
    return " ".join(sentences)


def _voting(run: Run) -> str:
    """The versions are those that scored the run, which need not be those that write its report."""
    program, _, libraries = run.provenance.get("versions", "psrvote").partition(", ")
    which = "its shipped model" if run.provenance.get("model", "").endswith("(shipped)") else "model"
    shortlisted = sum(run.counts[run.shortlist_votes :])
    return (
        f"We scored {sum(run.counts):,} candidates with {program}{f' ({libraries})' if libraries else ''}. "
        f"A committee of {run.nets} neural networks ({which} {run.model}) voted on each, "
        f"and the {shortlisted:,} with at least {run.shortlist_votes} votes made the shortlist."
    )


def _matching(catalogue: str | None) -> str:
    if not catalogue:
        return "They were not matched against known pulsars."
    names = []
    for source in catalogue.split(", /"):
        release = re.search(r" \(version (\S+)\)$", source)  # Only the ATNF's files state one.
        file = source.rpartition("/")[2]
        names.append(f"the ATNF Pulsar Catalogue, release {release[1]}" if release else f"{file} (no release stated)")
    return f"Known pulsars were identified by their period, DM and position in {' and in '.join(names)}."


def _population(injections: Injections) -> str:
    """Each range is the one that was asked for or, where the simulator chose, the one that came of it."""
    asked = injections.drawn.get("population", {})
    drawn: list[str] = []
    simulated: list[str] = []
    for name, (words, unit) in _QUANTITIES.items():
        values = as_array(injections.table[f"true_{name}"])
        low, high = (f"{float(f'{end:.3g}'):g}" for end in asked.get(name) or (values.min(), values.max()))
        span = low if low == high else f"{low} to {high}"
        (drawn if asked.get(name) else simulated).append(f"{words} {span}{unit}")

    seed = f" (seed {injections.drawn['seed']})" if injections.drawn else ""
    text = f"We injected {len(injections.table):,} simulated pulsars into copies of folds drawn at random{seed}."
    if drawn:
        text += f" They were spread evenly in the logarithm over {', '.join(drawn)}."
    if simulated:
        text += f" {'The model population of psrvote gave them' if asked else 'They spanned'} {', '.join(simulated)}."
    if asked:
        text += " Some scintillate, null or are eclipsed" if asked["variable"] else " All are steady"
        text += ", and some are folded at a harmonic." if asked["harmonics"] else ", and none is folded at a harmonic."
        if asked["rough_share"]:
            text += f" Of the folds, {100 * asked['rough_share']:g} % were left off in period, derivative or DM."
    return text


def _recovery(injections: Injections, least: int) -> str:
    _, percent, low, high = share_kept(injections.votes, least)
    return (
        f"Of these pulsars, {percent:.1f} % got at least {least} votes "
        f"(95 % Wilson interval, {low:.1f} to {high:.1f} %). "
        "This measures the vote, and not the search that precedes it."
    )
