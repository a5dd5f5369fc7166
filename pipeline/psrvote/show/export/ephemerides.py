"""For follow-up: each group's ephemeris as a par file, and the commands that fold it again."""

import math
import os
import re
import shlex
from itertools import count
from pathlib import Path

import erfa
import numpy as np

from psrvote.atomic import write_atomically
from psrvote.candidate import LIGHT_M_S, Frame
from psrvote.run import Run
from psrvote.scores.facts import extra_column
from psrvote.show.report.cards import Values
from psrvote.sky import DAY_S, directions, format_position
from psrvote.written import check_export_folder, written_in

COMMANDS = "refold.txt"

_SIGNIFICANT_SIGMAS = 3

# East longitude and latitude in degrees, under the names that files give.
_SITES = {
    "parkes pks murriyang": (148.264, -32.998),
    "meerkat": (21.444, -30.711),
    "gbt greenbank gb": (-79.840, 38.433),
    "effelsberg eff": (6.884, 50.525),
    "arecibo ao": (-66.753, 18.344),
    "fast": (106.857, 25.653),
    "gmrt ugmrt": (74.050, 19.097),
    "lofar": (6.870, 52.915),
    "jodrell jodrellbank lovell": (-2.309, 53.237),
    "nancay nrt nenufar": (2.197, 47.373),
    "wsrt": (6.604, 52.915),
    "mwa": (116.671, -26.703),
    "chime": (-119.624, 49.321),
    "vla": (-107.618, 34.079),
    "srt sardinia": (9.245, 39.493),
}
_SITE_OF = {name: place for names, place in _SITES.items() for name in names.split()}
_TT_AHEAD_S = 69.0  # Of UTC, to within the few seconds that matter nothing here.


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
    commands, written = [], 0
    for values in groups:
        name = None
        if None not in (values["ra_deg"], values["dec_deg"], values["mjd"]):
            name = _write_par(folder, f"{_pulsar_name(values)}_{values['id']}", par_file(values))
            written += 1
        commands.append(_commands(values, name))
    written_in(folder).write({folder / COMMANDS: os.fsencode("\n".join(commands))})
    return written, len(groups) - written


def _barycentric_spin(values: Values) -> tuple[float, float, float]:
    """F0 and F1 at the middle of the observation, and the MJD of that."""
    f0, middle = 1 / values["period_s"], values["mjd"] + (values["duration_s"] or 0) / 2 / DAY_S
    f1 = -(values["p_dot"] or 0) * f0**2
    if values["frame"] == Frame.BARYCENTRED:
        return f0, f1, middle
    speed, acceleration, ahead_s = _motion(values["telescope"], middle, values["ra_deg"], values["dec_deg"])
    if values["frame"] == Frame.TOPOCENTRIC:
        f0, f1 = f0 / (1 + speed), f1 - f0 * acceleration
    return f0, f1, middle + ahead_s / DAY_S


def _motion(telescope: str, mjd: float, ra_deg: float, dec_deg: float) -> tuple[float, float, float]:
    """The telescope's v/c towards a source, its change in a second, and how much later a pulse is at the barycentre.

    A telescope that is not known is put at the Earth's centre, which is wrong by up to 1.5 parts in a million.
    """
    towards, times = directions(ra_deg, dec_deg), mjd + np.array([-30, 0, 30]) / DAY_S
    _, earth = erfa.ufunc.epv00(erfa.DJM0, times + _TT_AHEAD_S / DAY_S)[:2]
    speeds = earth["v"] @ towards * erfa.DAU / DAY_S
    if site := _site(telescope):
        turned = erfa.pvtob(*map(math.radians, site), 0, 0, 0, 0, erfa.era00(erfa.DJM0, times))
        speeds += turned["v"] @ towards
    ahead_s = earth["p"][1] @ towards * erfa.DAU / LIGHT_M_S + _TT_AHEAD_S
    return speeds[1] / LIGHT_M_S, (speeds[2] - speeds[0]) / 60 / LIGHT_M_S, ahead_s


def _site(telescope: str) -> tuple[float, float] | None:
    return _SITE_OF.get(re.sub(r"[^a-z]", "", telescope.lower()))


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
    site = "the telescope" if _site(values["telescope"]) else "the Earth's centre, since the telescope is not known"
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


def _commands(values: Values, par: str | None) -> str:
    """The lines that fold a candidate again. Without a par file, they fold at the period as it stands."""
    data, named = '"$DATA"', values.get(extra_column("filterbank_path"))
    if isinstance(named, str) and named not in ("", "None") and named.isprintable():
        data = shlex.quote(named if named.startswith("/") else f"./{named}")  # Or it might pass for an option.
    name, period, dm = values["id"], values["period_s"], f"{values['dm'] or 0:.7g}"
    seconds = np.clip((values["duration_s"] or 640) / 64, 1, 600)
    if par:
        spins = f"-par {par}", f"-E {par}", f"--parfile {par}"
    else:
        spins = f"-p {period:.15g} -dm {dm}", f"-c {period:.15g} -D {dm}", f"--f0 {1 / period:.15g} --dm {dm}"
    return (
        f"# {name} ({values['status']}): {os.fsdecode(values['path'])!a}\n"
        f"prepfold {spins[0]} -noxwin -o {name} {data}\n"
        f"dspsr {spins[1]} -L {seconds:.0f} -A -O {name} {data}\n"
        f'psrfold_fil {spins[2]} -L {seconds:.0f} --template "$TEMPLATE" -o {name} -f {data}\n'
    )
