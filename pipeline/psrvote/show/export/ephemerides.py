"""For follow-up: each group's ephemeris as a par file, and the commands that fold it again."""

import math
import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from psrvote.atomic import write_atomically
from psrvote.candidate import Frame
from psrvote.errors import UsageError
from psrvote.run import Run
from psrvote.scores.facts import extra_column
from psrvote.show.export.barycentre import knows_site, motion_of
from psrvote.sky import DAY_S, format_position

COMMANDS = "refold.txt"

_SIGNIFICANT = 3

Values = dict[str, Any]


class Spin(NamedTuple):
    """In the barycentre's frame."""

    f0: float
    f1: float
    epoch_mjd: float


def export(run: Run, folder: Path, min_votes: int | None) -> tuple[int, int]:
    """Returns how many groups got a par file, and how many lack the position or the date for one.

    A par file that is there already is never replaced by another, since it may have been worked on.
    """
    if folder.exists() and not (folder / COMMANDS).exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} holds other files; export into a new folder")
    sifting = run.sifting
    chosen = sifting.best_of_each_group(
        sifting.array("votes") >= max(run.shortlist_votes if min_votes is None else min_votes, 1)
    )
    groups = [values for values in run.with_extras(sifting.table.filter(chosen)).to_pylist() if values["period_s"]]
    folder.mkdir(parents=True, exist_ok=True)
    commands, written = [], 0
    for values in groups:
        name = None
        if None not in (values["ra_deg"], values["dec_deg"], values["mjd"]):
            name, written = _write(folder, f"{_name(values)}_{values['id']}", par_file(values)), written + 1
        commands.append(_commands(values, name))
    with write_atomically(folder / COMMANDS) as partial:
        partial.write_bytes(os.fsencode("\n".join(commands)))
    return written, len(groups) - written


def barycentric_spin(values: Values) -> Spin:
    """At the middle of the observation."""
    f0, middle = 1 / values["period_s"], values["mjd"] + (values["duration_s"] or 0) / 2 / DAY_S
    f1 = -(values["p_dot"] or 0) * f0**2
    if values["frame"] == Frame.BARYCENTRED:
        return Spin(f0, f1, middle)
    speed, acceleration, ahead_s = motion_of(values["telescope"], middle, values["ra_deg"], values["dec_deg"])
    if values["frame"] == Frame.TOPOCENTRIC:
        f0, f1 = f0 / (1 + speed), f1 - f0 * acceleration
    return Spin(f0, f1, middle + ahead_s / DAY_S)


def par_file(values: Values) -> str:
    spin, (ra, dec) = barycentric_spin(values), format_position(values["ra_deg"], values["dec_deg"])
    f0_error, f1_error = (each and each * spin.f0**2 for each in (values["period_sigma_s"], values["p_dot_sigma"]))
    # What noise gives for F1 would ruin a fold on any other day.
    accelerates = bool(values["p_dot"] and abs(spin.f1) > _SIGNIFICANT * (f1_error or 0))
    band = (values["low_mhz"] or 1400) / 2 + (values["high_mhz"] or 1400) / 2
    lines = [
        ("PSRJ", _name(values)),
        ("RAJ", ra),
        ("DECJ", dec),
        ("F0", _measured(spin.f0, f0_error)),
        ("F1", _measured(spin.f1, f1_error) if accelerates else "0"),
        ("DM", _measured(values["dm"] or 0, values["dm_sigma"], 7)),
        *((key, f"{spin.epoch_mjd:.9f}") for key in ("PEPOCH", "POSEPOCH", "DMEPOCH", "TZRMJD")),
        ("TZRFRQ", f"{band:.3f}"),
        ("TZRSITE", "@"),
        ("UNITS", "TDB"),
    ]
    notes = [
        f"Candidate {values['id']}: {values['status']}, {values['votes']} votes. The position is its beam's.",
        *_frame_notes(values),
        *["F1 is an acceleration, and holds only for this observation."] * accelerates,
    ]
    return "".join([*(f"{key:<9}{value}\n" for key, value in lines), *(f"# {note}\n" for note in notes)])


def _frame_notes(values: Values) -> list[str]:
    if values["frame"] is None:
        return ["Its table did not say whether the period is barycentric. It is taken to be."]
    if values["frame"] != Frame.TOPOCENTRIC:
        return []
    site = (
        "the telescope" if knows_site(values["telescope"]) else "the Earth's centre, since the telescope is not known"
    )
    return [f"The file's period was topocentric, and has been corrected for the motion of {site}."]


def _measured(value: float, error: float | None, digits: int = 15) -> str:
    return f"{value:.{digits}g}" + (f" 0 {error:.2g}" if error and math.isfinite(error) else "")


def _name(values: Values) -> str:
    ra, dec = (each.replace(":", "") for each in format_position(values["ra_deg"], values["dec_deg"]))
    return f"J{ra[:4]}{dec[:5]}"


def _write(folder: Path, stem: str, text: str) -> str:
    names = (folder / f"{stem}{f'-{number}' * (number > 1)}.par" for number in range(1, 2**31))
    path = next(each for each in names if not each.exists() or each.read_bytes() == text.encode())
    with write_atomically(path) as partial:
        partial.write_text(text)
    return path.name


def _commands(values: Values, par: str | None) -> str:
    """Without a par file, they fold at the period as it stands."""
    named = values.get(extra_column("filterbank_path"))
    is_named = isinstance(named, str) and named not in ("", "None") and named.isprintable()
    data, name = shlex.quote(os.path.join(".", str(named))) if is_named else '"$DATA"', values["id"]  # noqa: PTH118
    period, dm, seconds = (
        values["period_s"],
        f"{values['dm'] or 0:.7g}",
        np.clip((values["duration_s"] or 640) / 64, 1, 600),
    )
    spins = (
        (f"-par {par}", f"-E {par}", f"--parfile {par}")
        if par
        else (f"-p {period:.15g} -dm {dm}", f"-c {period:.15g} -D {dm}", f"--f0 {1 / period:.15g} --dm {dm}")
    )
    return (
        f"# {name} ({values['status']}): {os.fsdecode(values['path'])!a}\n"
        f"prepfold {spins[0]} -noxwin -o {name} {data}\n"
        f"dspsr {spins[1]} -L {seconds:.0f} -A -O {name} {data}\n"
        f'psrfold_fil {spins[2]} -L {seconds:.0f} --template "$TEMPLATE" -o {name} -f {data}\n'
    )
