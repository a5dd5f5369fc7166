"""The names, units and meanings of a store's arrays, as xarray shows them."""

from typing import Any

from psrvote.scores.facts import extra_heading
from psrvote.store.record import CANDIDATES, ENTRIES, FILES, SIFTED

PER_MODEL = ("votes", "probability", "outputs")
"""Each model has these under its fingerprint. The latest model's votes and probability have the bare names too."""

NOT_VOTED = -1

_DIMENSIONS = {CANDIDATES: "candidate", ENTRIES: "entry", FILES: "piece", SIFTED: "sifted"}
_DM = "pc cm-3"

_MEANINGS = {
    "id": ("From the candidate's content; the same wherever its file lies", ""),
    "path": (r"Absolute path. A byte that is not UTF-8 is written \xNN", ""),
    "votes": (f"Nets that said yes; {NOT_VOTED} where the model has not voted", "1"),
    "probability": ("The nets' mean output", "1"),
    "outputs": ("Each net's output; it says yes above 0.5", "1"),
    "image_probability": ("The image nets' second opinion", "1"),
    "scores": ("What the nets read", ""),
    "score": ("The name of each score", ""),
    "from_table": ("Whether it is a row of a table of scores, and so has no plots", ""),
    "period_s": ("Best period: the fundamental, at the middle of the observation", "s"),
    "dm": ("Best dispersion measure", _DM),
    "snr": ("Signal-to-noise ratio of the refined profile", "1"),
    "duty_cycle": ("Pulse width over period", "1"),
    "ra_deg": ("J2000 right ascension of the beam", "degree"),
    "dec_deg": ("J2000 declination of the beam", "degree"),
    "mjd": ("Modified Julian date of the start of the observation", "d"),
    "duration_s": ("Length of the observation", "s"),
    "low_mhz": ("Centre of the lowest sub-band", "MHz"),
    "high_mhz": ("Centre of the highest sub-band", "MHz"),
    "file_period_s": ("Period as the file gave it", "s"),
    "file_dm": ("Dispersion measure as the file gave it", _DM),
    "file_snr": ("Signal-to-noise ratio as the file gave it", "1"),
    "file_p_dot": ("Derivative of the period as the file gave it", "s s-1"),
    "telescope": ("As the file names it", ""),
    "frame": ("0: period and start are topocentric; 1: the period is barycentric; 2: both are", ""),
    "status": ("Of its group: known, probably known, interference, unchecked or new", ""),
    "beam": ("The name or number of the beam", ""),
    "file_pulses": ("Pulses in one turn of the file's fold", "1"),
    "period_sigma_s": ("Standard error of the period", "s"),
    "dm_sigma": ("Standard error of the dispersion measure", _DM),
    "p_dot": ("Derivative of the period", "s s-1"),
    "p_dot_sigma": ("Standard error of the derivative", "s s-1"),
    "acceleration_m_s2": ("Acceleration along the line of sight that would give this derivative", "m s-2"),
    "panels": ("Time-phase and frequency-phase plots; all 0 where they were not kept", ""),
    "row": ("Its place along the dimension candidate", ""),
    "known_pulsar": ("The catalogued pulsar that it matches", ""),
    "group": ("The id of the earliest detection of its signal", ""),
}


def of_model(name: str, fingerprint: str) -> str:
    return f"{name}_{fingerprint}"


def labelling(table: str, name: str, width: int) -> dict[str, Any]:
    """The dimension names and attributes of an array."""
    stem, _, fingerprint = name.rpartition("_")
    per_model = stem in PER_MODEL
    meaning, units = _MEANINGS.get(stem if per_model else name, ("", ""))
    meaning = f"The column {heading} that came with the candidates" if (heading := extra_heading(name)) else meaning
    meaning += f", by the model {fingerprint}" * per_model
    across = [f"net_{fingerprint}" if per_model else "score"] if width else []
    return {
        "dimension_names": [_DIMENSIONS[table], *across],
        "attributes": {
            key: text for key, text in (("long_name", meaning), ("description", meaning), ("units", units)) if text
        },
    }
