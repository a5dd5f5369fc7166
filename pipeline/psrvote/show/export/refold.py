"""For follow-up: the commands that fold a candidate again from the raw data."""

import os
import shlex

import numpy as np

from psrvote.scores.facts import extra_column
from psrvote.show.report.cards import Values

COMMANDS = "refold.txt"


def refold_commands(values: Values, par: str | None) -> str:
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
