"""For follow-up: the commands that fold a candidate again from the raw data."""

import os
import shlex
from typing import NamedTuple

from psrvote.observatories import site_of
from psrvote.show.export.raw_data import RawData, RawFinder
from psrvote.show.export.topocentric import AtTelescope
from psrvote.show.report.cards import Values
from psrvote.sky import DAY_S

COMMANDS = "refold.txt"

_SUBINTS = 64
_SHORTEST_SUBINT_S = 2  # PulsarX's block. With less, it completes none.
_LONGEST_SUBINT_S = 600
_WHOLE = 0.95  # Folders drop the odd blocks at the end of the data, and that makes no segment.

_IF_DATA_IS_PSRFITS = """$(echo "$DATA" | grep -qiE '[.](fits|sf)$' && echo --psrfits)"""


class _Options(NamedTuple):
    """How each program is told one thing."""

    prepfold: str = ""
    dspsr: str = ""
    psrfold_fil: str = ""


def refold_commands(values: Values, par: str | None, finder: RawFinder) -> str:
    """The lines that fold a candidate again: from a par file, or else at its period and its acceleration."""
    name, fold = values["id"], AtTelescope.of(values)
    raw = finder.find(values, fold)
    lines = [f"# {name} ({values['status']}): {os.fsdecode(values['path'])!a}"]
    if raw and not raw.is_found:
        lines.append("# No raw data of that name and date were found. Export again from the folder that has them.")
    elif raw and raw.duration_s and raw.duration_s < _WHOLE * fold.duration_s:
        lines.append(f"# Only {raw.duration_s:.0f} s of raw data were found, and it had {fold.duration_s:.0f} s.")
    if par:
        spin = _Options(f"-par {par}", f"-E {par}", f"--parfile {par}")
    else:
        spin, first_lines = _without_par(values, fold)
        lines += first_lines
    seconds = round(min(max((fold.duration_s or 640) / _SUBINTS, _SHORTEST_SUBINT_S), _LONGEST_SUBINT_S))
    output = _Options(
        f"-nosearch -noxwin -o {name}", f"-L {seconds} -A -O {name}", f'-L {seconds} --template "$TEMPLATE" -o {name}'
    )
    for words in zip(_Options._fields, spin, _site(values), _segment(fold, raw), output, _input(raw), strict=True):
        lines.append(" ".join(filter(None, words)))
    return "".join(f"{line}\n" for line in lines)


def _without_par(values: Values, fold: AtTelescope) -> tuple[_Options, list[str]]:
    """The spin as options, and the lines that must come before them.

    prepfold and dspsr want it at the start of what they fold. psrfold_fil wants it at --pepoch, or at the middle.
    """
    name, dm = values["id"], f"{values['dm'] or 0:.7g}"
    middle = fold.spin(values["period_s"], values["p_dot"] or 0)
    start = middle._replace(f0=middle.f0 - middle.f1 * fold.duration_s / 2)
    prepfold, dspsr = f"-f {start.f0:.15g} -dm {dm}", f"-c {1 / start.f0:.15g} -D {dm}"
    psrfold_fil, lines = f"--f0 {middle.f0:.15g} --dm {dm}", []
    if fold.is_topocentric:
        prepfold += " -topo"
    else:
        lines.append("# The period is barycentric, with no position or date to undo that. Only prepfold allows for it.")
    if middle.f1:
        prepfold += f" -fd {middle.f1:.9g}"
        psrfold_fil += f" --f1 {middle.f1:.9g}" + (f" --pepoch {fold.middle_mjd:.10f}" if fold.middle_mjd else "")
        dspsr = f"-P {name}.predictor -D {dm}"  # It has no option for an acceleration.
        predictor = (
            f"SOURCE: {name}",
            f"PERIOD: {1 / start.f0:.15g}",
            f"DM: {dm}",
            f"ACC: {start.acceleration_m_s2:.9g}",
        )
        lines.append(f"printf '%s\\n' {shlex.join(predictor)} > {name}.predictor")
    return _Options(prepfold, dspsr, psrfold_fil), lines


def _site(values: Values) -> _Options:
    """Filterbanks often lack their telescope, and tempo2 needs it. prepfold has no option for it."""
    site = site_of(values["telescope"])
    return _Options("", f"-k {site.name}", f"--telescope {site.name}") if site else _Options()


def _segment(fold: AtTelescope, raw: RawData | None) -> _Options:
    """The part of the data that was folded, unless that is all of it. An acceleration holds only there."""
    if not (raw and raw.start_mjd and raw.duration_s and fold.start_mjd):
        return _Options()
    if not 0 < fold.duration_s < _WHOLE * raw.duration_s:
        return _Options()
    skipped_s = max((fold.start_mjd - raw.start_mjd) * DAY_S, 0)
    first, last = (f"{min(seconds / raw.duration_s, 1):.6f}" for seconds in (skipped_s, skipped_s + fold.duration_s))
    return _Options(
        f"-start {first} -end {last}", f"-S {skipped_s:.3f} -T {fold.duration_s:.3f}", f"--frac {first} {last}"
    )


def _input(raw: RawData | None) -> _Options:
    if raw is None:
        return _Options('"$DATA"', '"$DATA"', f'{_IF_DATA_IS_PSRFITS} -f "$DATA"')
    files = shlex.join(raw.paths)
    options = _Options(files, files, f"-f {files}")
    if raw.is_psrfits:
        options = _Options(f"-psrfits {files}", files, f"--psrfits -f {files}")
    if len(raw.paths) > 1:  # Or a start that was rounded in a header stops them.
        options = options._replace(dspsr=f"-cont {files}", psrfold_fil=f"--cont {options.psrfold_fil}")
    return options
