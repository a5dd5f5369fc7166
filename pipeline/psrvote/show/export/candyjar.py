"""A folder that CandyJar, the candidate viewer of the MeerKAT and Effelsberg surveys, opens."""

import json
import math
import os
import re
import shutil
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from operator import itemgetter
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from psrvote.candidate import LIGHT_M_S, Candidate
from psrvote.columns import with_columns
from psrvote.errors import UsageError
from psrvote.images.panels import SIDE
from psrvote.inputs.plotted import PLOT_PATHS
from psrvote.inputs.tables import open_table, write_rows
from psrvote.inputs.tables.cells import plain_name
from psrvote.job import HERE, Job, Workers
from psrvote.run import Run
from psrvote.scores.examining import as_it_is
from psrvote.scores.facts import FACTS, TEXTS, extra_heading
from psrvote.show.export.raw_data import RawFinder
from psrvote.show.export.topocentric import AtTelescope
from psrvote.show.report.cards import Values, is_given
from psrvote.show.report.plots import save_plot, unique_stem
from psrvote.sifting.galaxy import along_sight_lines
from psrvote.sifting.outcome import best_first
from psrvote.sky import DAY_S, format_position
from psrvote.store.reopening import in_tasks
from psrvote.store.spool import parts_in, write_part
from psrvote.written import check_export_folder, written_in

_MAX_UNASKED = 100_000  # Hours of drawing.
_MJD_ZERO = datetime(1858, 11, 17)
_FURTHEST_KPC = 25.0  # What the model gives for a DM beyond the Galaxy's.
_BEAM_DEG = 0.02  # Files do not give a beam's size, and the viewer needs one to draw it.
_SAME_START_S = 60  # Where the length of the observation is not known.
_ONLY_LISTED = ("sn_fft", "pics_meerkat_l_sband_combined_best_recall")
_HEADER_WORDS = re.compile("(pointing|utc)_(id|start)")  # CandyJar takes a row with one for the header.


def export(
    run: Run, folder: Path, min_votes: int | None = None, workers: Workers = HERE, best: int | None = None
) -> int:
    """Write the candidates with at least `min_votes` in the `best` groups, by default all. Returns their number.

    A candidate whose file is gone is drawn from the run's compact panels.
    """
    check_export_folder(folder, PLOT_PATHS)
    if min_votes is None and best is None and sum(run.counts) > _MAX_UNASKED:
        raise UsageError(
            f"CandyJar needs a plot of each of these {sum(run.counts):,} candidates; "
            f"choose some with --best or --min-votes ({run.shortlist_votes} for the shortlist, 0 for all)"
        )
    candidates = _candidates(run, min_votes or 0, best)
    for values in candidates:
        if not values["period_s"] > 0:
            raise UsageError(f"CandyJar needs periods and plots, and {values['path']} has only scores")
    folder.mkdir(parents=True, exist_ok=True)
    _write_paths(folder, candidates)
    for name in ("plots", "metafiles"):
        (folder / name).mkdir(exist_ok=True)
    workers.finish(drawing := _Drawing(run, folder.absolute(), candidates, workers.capacity))
    shutil.rmtree(drawing.parts, ignore_errors=True)
    _write_tables(folder, candidates)
    return len(candidates)


def _candidates(run: Run, min_votes: int, best: int | None) -> list[Values]:
    """Each row, best first, with its plot's name, its place as `merit`, and as `listed` the cells that came with it."""
    names = ["id", "path", "votes", "probability", "image_probability", *FACTS, *TEXTS, *run.extras]
    if not (tables := [table for table in run.candidates(names, min_votes, best) if len(table)]):
        return []
    table = pa.concat_tables(tables)
    table = table if best else table.take(best_first(table))
    sights = along_sight_lines(table["ra_deg"], table["dec_deg"], table["dm"])
    candidates = with_columns(table, **sights).to_pylist()
    headings = {name: plain_name(str(extra_heading(name))) for name in run.extras}
    for merit, values in enumerate(candidates):
        path = os.fsdecode(values["path"])
        listed = {heading: values[name] for name, heading in headings.items() if is_given(values[name])}
        values.update(
            path=path, png=f"plots/{_plain(unique_stem(path))}.png", nets=run.nets, merit=merit, listed=listed
        )
    return candidates


def _write_paths(folder: Path, candidates: list[Values]) -> None:
    """Write which file each plot shows. An earlier export's rows stay, since labels still name its plots."""
    path, files = folder / PLOT_PATHS, {}
    if path.exists():
        files = {cells["png"]: cells["path"] for _, cells in open_table(path).rows() if {"png", "path"} <= cells.keys()}
    files |= {values["png"]: values["path"] for values in candidates}
    with written_in(folder).replacing(path) as new:
        write_rows(new, ("png", "path"), files.items())


def _write_tables(folder: Path, candidates: list[Values]) -> None:
    """Write candidates.csv, and a metafile for each pointing."""
    texts, rows, finder = {}, [], RawFinder()
    for values in candidates:
        values["seen"] = AtTelescope.of(values)
        if (raw := finder.find(values, values["seen"])) and raw.is_found:
            values["listed"]["filterbank_path"] = raw.paths[0]  # Its buttons take that file's whole folder.
    for number, (start, members) in enumerate(_pointings(candidates).items()):
        metafile = f"metafiles/{start.isoformat()}.meta"
        texts[metafile], pointings_rows = _describe_pointing(number, start, metafile, members)
        rows += pointings_rows
    header = rows[0].keys() if rows else ("pointing_id", "utc_start")
    # CandyJar cuts rows at every comma and knows no quoting, so the cells have been made plain.
    texts["candidates.csv"] = "".join(",".join(cells) + "\n" for cells in (header, *(row.values() for row in rows)))
    written_in(folder).write({folder / name: text.encode() for name, text in texts.items()})


class _Drawing(Job):
    """Each task notes the plots that it has drawn, so that an export which is killed goes on where it was."""

    name = "plot"

    def __init__(self, run: Run, folder: Path, candidates: list[Values], workers: int) -> None:
        self.parts = folder / "plots" / ".drawn"
        # A copy of the run has none of what it has cached, which every task would carry.
        self.work = partial(_draw, replace(run), folder, self.parts)
        self._store = run.store
        self._folder = folder
        self._candidates = candidates
        self._workers = workers

    def undone(self) -> list[list[Values]]:
        drawn = {digest for part in parts_in(self.parts) for digest in part["digest"].to_pylist()}
        waiting = [
            values
            for values in self._candidates
            if not (drawn and _digest(values) in drawn and (self._folder / values["png"]).exists())
        ]
        tasks = in_tasks(self._store, np.array([values["row"] for values in waiting], np.int64), self._workers)
        return [[waiting[place] for place in places] for places in tasks]


def _draw(run: Run, folder: Path, parts: Path, candidates: list[Values]) -> None:
    by_row = {values["row"]: values for values in candidates}
    for row, found in run.reopen(list(by_row)):
        values = by_row[row]
        candidate = found if isinstance(found, Candidate) else _from_panels(run, values)
        save_plot(candidate, folder / values["png"], "png", values)
    write_part(parts / f"{os.urandom(8).hex()}.part", pa.table({"digest": list(map(_digest, candidates))}))


def _digest(values: Values) -> str:
    """Differs whenever a plot would."""
    return xxh3_128_hexdigest(ascii(values).encode())


def _from_panels(run: Run, values: Values) -> Candidate:
    """The candidate as the run keeps it; blank if the run has no panels of it."""
    panels = run.panels(values["row"])
    subints, subbands = np.zeros((2, SIDE, SIDE), np.float32) if panels is None else panels.astype(np.float32)
    known = {name: values[name] for name in FACTS if not math.isnan(values[name])}
    stored = Candidate(
        subints=subints,
        subbands=subbands,
        profile=subints.mean(axis=0, dtype=np.float64),
        period_s=values["period_s"],
        dm=known.get("dm"),
        frequencies_mhz=np.linspace(known["low_mhz"], known["high_mhz"], SIDE) if "low_mhz" in known else None,
        duration_s=known.get("duration_s"),
        origin=values["path"],
    )
    return as_it_is(stored)


def _pointings(candidates: list[Values]) -> dict[datetime, list[Values]]:
    """The candidates of each pointing, by its start.

    A barycentred fold's start depends on its DM, so starts within half an observation of each other are one.
    """
    pointings, start, until = defaultdict(list), _MJD_ZERO, -math.inf
    for values in sorted(candidates, key=_mjd):
        seconds = _mjd(values) * DAY_S
        if seconds > until:
            start = _MJD_ZERO + timedelta(seconds=round(seconds))
            until = seconds + max(_or_zero(values["duration_s"]) / 2 or _SAME_START_S, 1)
        pointings[start].append(values)
    return {start: sorted(members, key=itemgetter("merit")) for start, members in pointings.items()}


def _mjd(values: Values) -> float:
    return values["seen"].start_mjd or 0


def _beams(candidates: list[Values], positions: list[tuple[str, str]]) -> list[tuple[int, str]]:
    """Each beam's number and name. The viewer needs digits, so a beam without any gets a number that is free."""
    digits = [re.sub(r"[^0-9]", "", values["beam"])[-9:] for values in candidates]
    taken = set(map(int, filter(None, digits)))
    free = (number for number in count() if number not in taken)
    spare: dict[object, int] = defaultdict(lambda: next(free))
    beams = []
    for values, own, position in zip(candidates, digits, positions, strict=True):
        number = int(own) if own else spare[values["beam"] or position]
        beams.append((number, _plain(values["beam"]) if own and not values["beam"].isdigit() else f"cfbf{number:05}"))
    return beams


def _describe_pointing(
    number: int, start: datetime, metafile: str, candidates: list[Values]
) -> tuple[str, list[dict[str, str]]]:
    """The text of a pointing's metafile, which describes its beams, and its rows of candidates.csv."""
    positions = [format_position(_or_zero(values["ra_deg"]), _or_zero(values["dec_deg"])) for values in candidates]
    beams = _beams(candidates, positions)
    source = _listed_text(candidates[0], "source_name", f"field{number}")
    low_hz, high_hz = (1e6 * _or_zero(candidates[0][name]) for name in ("low_mhz", "high_mhz"))
    description = {
        "project_name": "psrvote",
        "sb_id": source,
        "output_dir": ".",
        "utc_start": f"{start:%Y/%m/%d %H:%M:%S}",
        "centre_frequency": (low_hz + high_hz) / 2,
        "bandwidth": high_hz - low_hz,
        "coherent_tsamp": 0.0,
        "incoherent_tsamp": 0.0,
        "boresight": ", ".join((source, "radec", *positions[0])),
        "beams": {name: ", ".join((source, "radec", *at)) for (_, name), at in zip(beams, positions, strict=True)},
        "beamshape": json.dumps({"x": _BEAM_DEG, "y": _BEAM_DEG, "angle": 0.0}),
    }
    return json.dumps(description, indent=1), [
        {
            "pointing_id": str(number),
            "beam_id": str(beam),
            "beam_name": beam_name,
            "source_name": _listed_text(values, "source_name", source),
            "ra": position[0],
            "dec": position[1],
            "utc_start": start.isoformat(),
            **{name: repr(value) if math.isfinite(value) else "NaN" for name, value in _numbers(values).items()},
            "known_pulsar": _plain(values.get("known_pulsar") or "None"),
            "status": _plain(values.get("status") or "None").replace("%20", "_"),
            "position_fault": (values.get("position_fault") or "None").replace(" ", "_"),
            "group": values.get("group") or "None",
            "png_path": values["png"],
            "metafile_path": metafile,
            "filterbank_path": _listed_text(values, "filterbank_path", "None"),
            "candidate_tarball_path": _plain(values["path"]),
        }
        for values, position, (beam, beam_name) in zip(candidates, positions, beams, strict=True)
    ]


def _listed_text(values: Values, name: str, otherwise: str) -> str:
    return _plain(str(values["listed"].get(name, otherwise)))


def _numbers(values: Values) -> dict[str, float]:
    """A row's cells of numbers.

    The refold buttons fold topocentrically. They cannot take NaN, so an unknown derivative or error is 0.
    """
    listed = {name: value for name, value in values["listed"].items() if not isinstance(value, str)}
    distance_kpc = _FURTHEST_KPC if values["dm"] > values["max_galactic_dm"] else values["distance_kpc"]
    seen: AtTelescope = values["seen"]
    opt = seen.spin(values["period_s"], _or_zero(values["p_dot"]))
    user = seen.spin(values["file_period_s"], _or_zero(values["file_p_dot"]))
    frequency = opt.f0
    as_folded = {
        "f0_user": user.f0,
        "f1_user": user.f1,
        "acc_user": user.acceleration_m_s2,
        "dm_user": _or_zero(values["file_dm"]),
        "maxdm_ymw16": round(values["max_galactic_dm"], 1),
        "dist_ymw16": round(1000 * distance_kpc, 1),
        **dict.fromkeys(_ONLY_LISTED, math.nan),
    }
    errors = {
        "f0_opt_err": values["period_sigma_s"] * frequency**2,
        "f1_opt_err": values["p_dot_sigma"] * frequency**2,
        "acc_opt_err": values["p_dot_sigma"] * frequency * LIGHT_M_S,
        "dm_opt_err": values["dm_sigma"],
    }
    return {
        "gl": round(values["gl_deg"], 4),
        "gb": round(values["gb_deg"], 4),
        "mjd_start": seen.start_mjd or math.nan,
        "pepoch": seen.middle_mjd or math.nan,
        "f0_opt": opt.f0,
        "f1_opt": opt.f1,
        "acc_opt": opt.acceleration_m_s2,
        "dm_opt": _or_zero(values["dm"]),
        **{name: listed.get(name, value) for name, value in as_folded.items()},
        **{name: error if math.isfinite(error) else listed.get(name, 0.0) for name, error in errors.items()},
        "sn_fold": round(values["snr"], 2),
        "tobs": values["duration_s"],
        # CandyJar sorts and plots only the scores that have these names.
        "pics_trapum_ter5": round(values["probability"], 6),
        "pics_palfa": values["votes"] / values["nets"],
        "pics_palfa_meerkat_l_sband_best_fscore": round(values["image_probability"], 6),
        "votes": values["votes"],
    }


def _or_zero(value: float) -> float:
    return value if math.isfinite(value) else 0.0


def _plain(text: str) -> str:
    """The text percent-encoded, so that it splits no row, starts no formula and passes for no header."""
    encoded = _HEADER_WORDS.sub(r"\1%5F\2", quote(text, safe="/:+", errors="surrogateescape"))
    return f"%{ord(encoded[0]):X}{encoded[1:]}" if encoded[0] in "+-" else encoded
