"""For follow-up: each group's ephemeris as a par file, and the commands that fold it again."""

import math
import os
from itertools import count
from pathlib import Path

import numpy as np

from psrvote.atomic import write_atomically
from psrvote.candidate import Frame
from psrvote.observatories import barycentric_delay_s, site_of, speed_towards
from psrvote.run import Run
from psrvote.show.export.raw_data import RawFinder
from psrvote.show.export.refold import COMMANDS, refold_commands
from psrvote.show.report.cards import Values
from psrvote.sky import DAY_S, format_position
from psrvote.written import check_export_folder, written_in

_SIGNIFICANT_SIGMAS = 3


def export(run: Run, folder: Path, min_votes: int | None) -> tuple[int, int]:
    """Write a par file for each group, and `COMMANDS`.

    Returns how many groups got a par file, and how many lack the position or the date for one.
    """
    check_export_folder(folder, COMMANDS)
    least = run.shortlist_votes if min_votes is None else max(min_votes, 1)
    chosen = run.sifting.best_of_each_group(run.sifting.array("votes") >= least)
    groups = [values for values in run.with_extras(run.sifting.table.filter(chosen)).to_pylist() if values["period_s"]]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / COMMANDS).touch()  # An export that is interrupted can then be repeated.
    commands, written, finder = [], 0, RawFinder()
    for values in groups:
        name = None
        if None not in (values["ra_deg"], values["dec_deg"], values["mjd"]):
            name = _write_par(folder, f"{_pulsar_name(values)}_{values['id']}", par_file(values))
            written += 1
        commands.append(refold_commands(values, name, finder))
    written_in(folder).write({folder / COMMANDS: os.fsencode("\n".join(commands))})
    return written, len(groups) - written


def _barycentric_spin(values: Values) -> tuple[float, float, float]:
    """F0 and F1 at the middle of the observation, and the MJD of that."""
    f0, middle = 1 / values["period_s"], values["mjd"] + (values["duration_s"] or 0) / 2 / DAY_S
    f1 = -(values["p_dot"] or 0) * f0**2
    if values["frame"] == Frame.BARYCENTRED:
        return f0, f1, middle
    site, position = site_of(values["telescope"]), (values["ra_deg"], values["dec_deg"])
    if values["frame"] == Frame.TOPOCENTRIC:
        before, speed, after = speed_towards(site, middle + np.array([-30, 0, 30]) / DAY_S, *position)
        f0, f1 = f0 / (1 + speed), f1 - f0 * (after - before) / 60
    return f0, f1, middle + float(barycentric_delay_s(site, middle, *position)) / DAY_S


def par_file(values: Values) -> str:
    """The text of a candidate's ephemeris."""
    f0, f1, epoch_mjd = _barycentric_spin(values)
    ra, dec = format_position(values["ra_deg"], values["dec_deg"])
    f0_error = (values["period_sigma_s"] or 0) * f0**2
    f1_error = (values["p_dot_sigma"] or 0) * f0**2
    # What noise gives for F1 would ruin a fold on any other day.
    accelerates = bool(values["p_dot"]) and abs(f1) > _SIGNIFICANT_SIGMAS * f1_error
    centre_mhz = (values["low_mhz"] or 1400) / 2 + (values["high_mhz"] or 1400) / 2
    lines = [
        ("PSRJ", _pulsar_name(values)),
        ("RAJ", ra),
        ("DECJ", dec),
        ("F0", _measured(f0, f0_error)),
        ("F1", _measured(f1, f1_error) if accelerates else "0"),
        ("DM", _measured(values["dm"] or 0, values["dm_sigma"], 7)),
        *((key, f"{epoch_mjd:.9f}") for key in ("PEPOCH", "POSEPOCH", "DMEPOCH", "TZRMJD")),
        ("TZRFRQ", f"{centre_mhz:.3f}"),
        ("TZRSITE", "@"),
        ("UNITS", "TDB"),
    ]
    notes = [
        f"Candidate {values['id']}: {values['status']}, {values['votes']} votes. The position is its beam's.",
        *_frame_notes(values),
    ]
    if accelerates:
        notes.append("F1 is an acceleration, and holds only for this observation.")
    return "".join([*(f"{key:<9}{value}\n" for key, value in lines), *(f"# {note}\n" for note in notes)])


def _frame_notes(values: Values) -> list[str]:
    if values["frame"] is None:
        return ["Its table did not say whether the period is barycentric. It is taken to be."]
    if values["frame"] != Frame.TOPOCENTRIC:
        return []
    site = "the telescope" if site_of(values["telescope"]) else "the Earth's centre, since the telescope is not known"
    return [f"The file's period was topocentric, and has been corrected for the motion of {site}."]


def _measured(value: float, error: float | None, digits: int = 15) -> str:
    return f"{value:.{digits}g}" + (f" 0 {error:.2g}" if error and math.isfinite(error) else "")


def _pulsar_name(values: Values) -> str:
    ra, dec = (angle.replace(":", "") for angle in format_position(values["ra_deg"], values["dec_deg"]))
    return f"J{ra[:4]}{dec[:5]}"


def _write_par(folder: Path, stem: str, text: str) -> str:
    """Write a par file, and return its name. Any other of that name stays, since people's scripts may use it."""
    path, numbers = folder / f"{stem}.par", count(2)
    while path.exists() and path.read_bytes() != text.encode():
        path = folder / f"{stem}-{next(numbers)}.par"
    if not path.exists():
        with write_atomically(path) as partial:
            partial.write_text(text)
    return path.name
