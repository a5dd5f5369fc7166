"""Through tempo2, a par file must predict the pulse of the fold that it came from, in every format and frame.

tempo2 also makes the truth: each fold is of a pulsar whose true par file it was given.
"""

import re
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from numpy.polynomial import Polynomial

import running
from formats import builders

START_MJD, LENGTH_S, ROWS = 60000.5, 3600, 32
EDGES = np.linspace(0, LENGTH_S, ROWS + 1)
MIDDLES = (EDGES[1:] + EDGES[:-1]) / 2
RA, DEC = "06:00:00.0", "-00:34:22.6"
TIGHT_ORBIT = {"BINARY": "BT", "PB": 0.0756, "A1": 0.12, "ECC": 0.1, "OM": 40, "T0": 60000.49}
ACCELERATED = {"F1": -3e-6}


@dataclass
class Prediction:
    """tempo2's, from its polycos, for the seconds since `START_MJD`."""

    text: str

    def __post_init__(self):
        blocks = re.split(r"\n(?=J?\d{4}[+-]\d+ )", self.text.replace("D", "e"))
        self.blocks = [block.split("\n", 2) for block in blocks]
        self.epochs_s = np.array([(float(first.split()[3]) - START_MJD) * 86_400 for first, _, _ in self.blocks])

    def turns(self, times_s):
        first_turn, found = float(self.blocks[0][1].split()[0]), []
        for time_s in times_s:
            _, second, terms = self.blocks[at := np.abs(self.epochs_s - time_s).argmin()]
            (turn, f0), since_s = map(float, second.split()[:2]), time_s - self.epochs_s[at]
            found.append(turn - first_turn + f0 * since_s + Polynomial(np.array(terms.split(), float))(since_s / 60))
        return np.array(found)

    def hz(self, times_s):
        # Each time's two neighbours come from one block, unless it lies on a join.
        return self.turns(np.add(times_s, 0.5)) - self.turns(np.subtract(times_s, 0.5))

    def rough_spin(self, derivatives):
        """A search's polynomial for the phase, which is off by 0.3 turn over the observation."""
        return Polynomial.fit(EDGES, self.turns(EDGES) + 0.3 * EDGES / LENGTH_S, derivatives + 1).convert()


def predict(psrchive, par, site, folder):
    with chdir(folder):
        psrchive(
            "tempo2", "-f", par, "-polyco", f"{START_MJD - 0.02} {START_MJD + 0.07} 60 15 12 {site} 1400", "-tempo1"
        )
        return Prediction(Path("polyco_new.dat").read_text())


def rows_of(truth, folded_turns, times_s=MIDDLES):
    """The pulse in each row of a fold, with no noise."""
    return builders.pulse(64, folded_turns - truth.turns(times_s), 0.02)


def noisy(signal):
    return signal + np.random.default_rng(0).normal(0, 0.2, signal.shape)


def cube_of(rows, periods, band=builders.BAND):
    delays = builders.DELAY_S * 30 * (band**-2.0 - 1400**-2.0) / np.asarray(periods)[:, None]
    spectra = np.fft.rfft(rows)[:, None] * np.exp(-2j * np.pi * delays[..., None] * np.arange(33))
    return noisy(np.fft.irfft(spectra))[:, None]


def archive(rows, periods, times_s=MIDDLES, **options):
    columns = {"OFFS_SUB": times_s, "TSUBINT": np.full(len(rows), np.diff(times_s).min())}
    primary = {"TELESCOP": "GMRT", "DEC": DEC} | options.pop("primary", {})
    return builders.psrfits(cube_of(rows, periods), builders.BAND, periods, columns=columns, primary=primary, **options)


def pfd(rows, position=(RA, DEC), **values):
    position = tuple(map(str.encode, position))
    return builders.pfd(noisy(rows)[:, None], samples=1000 * LENGTH_S / ROWS, position=position, **values)


def as_periods(phase):
    f0, f1 = phase.deriv()(0), phase.deriv(2)(0)
    return (0, 1 / f0, -f1 / f0**2, 0), (f0, f1, 0)


def steady_archive(truth):
    phase = truth.rough_spin(0)
    return {".ar": archive(rows_of(truth, phase(MIDDLES)), 1 / phase.deriv()(MIDDLES))}


def archive_from_an_ephemeris(truth):
    late = 0.3 * MIDDLES / LENGTH_S
    return {".ar": archive(rows_of(truth, truth.turns(MIDDLES) + late), 1 / (truth.hz(MIDDLES) + 0.3 / LENGTH_S))}


def joined_scans(truth):
    phase, times = truth.rough_spin(0), np.append(np.arange(16), np.arange(-16, 0) + 120) * 30 + 15.0
    return {".ar": archive(rows_of(truth, phase(times), times), 1 / phase.deriv()(times), times)}


def timer_with_a_short_last_row(truth):
    phase, edges = truth.rough_spin(1), np.append(np.arange(0, LENGTH_S, 500), LENGTH_S)
    times = (edges[1:] + edges[:-1]) / 2
    periods = 1 / phase.deriv()(times)
    return {
        ".ar": builders.timer(cube_of(rows_of(truth, phase(times), times), periods), builders.BAND, periods, 30, edges)
    }


def pulsarx_segment(truth, epoch_s=-3000):
    phase = truth.rough_spin(1)
    heading = (
        f"#Telescope GMRT\n#RA {RA}\n#DEC {DEC}\n#Pepoch {START_MJD + epoch_s / 86_400}\n#id dm_new f0_new f1_new\n"
    )
    rows, periods = rows_of(truth, phase(MIDDLES)), 1 / phase.deriv()(MIDDLES)
    return {
        "_00001.ar": archive(rows, periods, primary={"TELESCOP": "", "RA": "0:0:0", "DEC": "0:0:0"}),
        ".cands": f"{heading}1 30 {phase.deriv()(epoch_s):.15g} {phase.deriv(2)(0):.15g}\n".encode(),
    }


def pulsarx_with_an_early_epoch(truth):
    return pulsarx_segment(truth, 100)


def topocentric_pfd(truth, **values):
    best, folded = as_periods(phase := truth.rough_spin(1))
    return {".pfd": pfd(rows_of(truth, phase(MIDDLES)), topo=best, fold=(0, *folded), mjds=(START_MJD, 0), **values)}


def raw_pfd(truth):
    """Its barycentric period is wrong by a part in a million, as when prepfold does not know the site."""
    return topocentric_pfd(truth, bary=(0, (1 + 1e-6) / truth.f0, 0, 0))


def barycentred_pfd(truth, **values):
    best, folded = as_periods(phase := truth.rough_spin(1))
    rows = rows_of(truth, phase(MIDDLES))
    return {".pfd": pfd(rows, topo=(0, 0, 0, 0), bary=best, fold=(1, *folded), mjds=(0, START_MJD), **values)}


def pfd_from_polycos(truth):
    _, second, terms = truth.blocks[at := np.abs(truth.epochs_s).argmin()]
    slope = Polynomial(np.array(terms.split(), float)).deriv()(-truth.epochs_s[at] / 60)
    period = 1 / (float(second.split()[1]) + slope / 60)
    rows = rows_of(truth, truth.turns(MIDDLES))
    fold = pfd(rows, period=period, name=b"PSR_0600-0034", mjds=(START_MJD, 0))
    return {"_PSR_0600-0034.pfd": fold, "_PSR_0600-0034.pfd.polycos": truth.text.encode()}


def pfd_with_an_orbit(truth):
    orbit = [TIGHT_ORBIT["PB"] * 86_400, *(TIGHT_ORBIT[key] for key in ("ECC", "A1", "OM", "T0")), 0, 0]
    f0 = truth.f0 + 0.3 / LENGTH_S
    rows = rows_of(truth, truth.turns(MIDDLES) + 0.3 * MIDDLES / LENGTH_S)
    spins = {"topo": (0, 0, 0, 0), "bary": (0, 1 / f0, 0, 0), "fold": (1, f0, 0, 0)}
    return {".pfd": pfd(rows, **spins, mjds=(0, START_MJD), orbit=orbit, name=b"PSR_0600-0034")}


def phcx(truth):
    phase = truth.rough_spin(1)
    f0, f1 = phase.deriv()(LENGTH_S / 2), phase.deriv(2)(0)
    subints = builders.stretched(noisy(rows_of(truth, phase(MIDDLES))))
    subbands = builders.stretched(noisy(builders.pulse(64, np.full(8, 0.25))))
    accn = f"<Accn>{-f1 / f0 * 299_792_458}</Accn>"
    text = builders.phcx(subints, subbands, subints[0], period=1 / f0 / 1.0001, best=accn).decode()
    for old, new in {
        "Parkes": "GMRT",
        ">120.5": ">90",
        "-45.25": "-0.572944",
        "55000.5": "60000.5",
        ">540": ">3600",
    }.items():
        text = text.replace(old, new)
    return {".phcx": text.encode()}


def riptide(truth, barycentered=False):
    phase = truth.rough_spin(0)
    observation = {"mjd": START_MJD, "tobs": LENGTH_S, "telescope": "GMRT", "barycentered": barycentered}
    rows = noisy(rows_of(truth, phase(MIDDLES)))
    return {".json": builders.riptide_json(rows, 1 / phase.deriv()(0), observation, rajd=90, decjd=-0.572944)}


def barycentred_riptide(truth):
    return riptide(truth, barycentered=True)


FOLDS = {
    steady_archive: ("gmrt", {}),
    archive_from_an_ephemeris: ("gmrt", TIGHT_ORBIT),
    joined_scans: ("gmrt", {}),
    timer_with_a_short_last_row: ("gmrt", ACCELERATED),
    pulsarx_segment: ("gmrt", ACCELERATED),
    pulsarx_with_an_early_epoch: ("gmrt", ACCELERATED),
    topocentric_pfd: ("gmrt", ACCELERATED | {"F2": 3e-10}),
    raw_pfd: ("gmrt", {}),
    barycentred_pfd: ("@", ACCELERATED),
    pfd_from_polycos: ("gmrt", TIGHT_ORBIT),
    pfd_with_an_orbit: ("@", TIGHT_ORBIT),
    phcx: ("gmrt", ACCELERATED),
    riptide: ("gmrt", {}),
    barycentred_riptide: ("@", {}),
}


def true_par(path, f0, terms=()):
    lines = {"PSRJ": "J0600-0034", "RAJ": RA, "DECJ": DEC, "F0": f0, "PEPOCH": 60000.52, "DM": 30, **dict(terms)}
    lines |= {"TZRMJD": 60000.52, "TZRFRQ": 1400, "TZRSITE": "@", "UNITS": "TDB"}
    path.write_text("".join(f"{key} {value}\n" for key, value in lines.items()))
    return path


def write_fold(make, truth, folder):
    folder.mkdir(exist_ok=True)
    for ending, content in make(truth).items():
        (folder / (make.__name__ + ending)).write_bytes(content)


def par_files(folder, *options):
    """Each fold's, by the fold's name."""
    running.psrvote("run", folder / "in", "--out", folder / "run", "--images", "none", "--min-votes", 1, *options)
    running.psrvote("export", folder / "run", "--out", folder / "pars", "--format", "par")
    rows = running.rows_of(folder / "run" / "shortlist.csv")
    return {Path(row["path"]).name: par for row in rows for par in folder.glob(f"pars/*_{row['id']}.par")}


def worst_turns(ours, truth):
    return np.ptp(ours.turns(EDGES) - truth.turns(EDGES)) / 2


@pytest.fixture(scope="module")
def exported(psrchive, tmp_path_factory):
    folder, truths = tmp_path_factory.mktemp("round-trips"), {}
    for number, (make, (site, terms)) in enumerate(FOLDS.items()):
        f0 = 211 * 1.031**number
        truths[make] = predict(psrchive, true_par(folder / "true.par", f0, terms), site, folder)
        truths[make].f0 = f0
        write_fold(make, truths[make], folder / "in")
    return truths, par_files(folder)


@pytest.mark.parametrize("make", FOLDS, ids=lambda make: make.__name__)
def test_a_par_file_predicts_its_folds_pulse_to_a_twentieth_of_a_turn(exported, psrchive, make, tmp_path):
    truths, pars = exported
    (par,) = (par for name, par in pars.items() if re.match(rf"{make.__name__}(\.|_0|_PSR)", name))
    site, terms = FOLDS[make]
    print(make.__name__, worst := worst_turns(predict(psrchive, par, site, tmp_path), truths[make]))
    assert worst < 0.05
    assert ("\nF1       0\n" in par.read_text()) == (not terms or make is pfd_with_an_orbit)


def test_a_position_whose_sign_was_lost_is_neither_written_nor_left_in_the_barycentring(psrchive, tmp_path):
    """The data were barycentred for the header's position."""
    catalogue = true_par(tmp_path / "true.par", 211)
    truth = predict(psrchive, catalogue, "gmrt", tmp_path)
    # tempo2 gives each arrival time at the barycentre by the phase of a steady pulsar at the wrong place.
    wrong = predict(psrchive, true_par(tmp_path / "wrong.par", 211, {"DECJ": DEC[1:]}), "gmrt", tmp_path)
    clock = predict(psrchive, tmp_path / "wrong.par", "@", tmp_path)
    seen_s = np.linspace(-600, LENGTH_S + 600, 200)
    first_s = [(float(each.blocks[0][1].split()[0])) for each in (wrong, clock)]
    barycentred_s = (wrong.turns(seen_s) + first_s[0] - first_s[1] - clock.turns([0])) / 211
    phase = Polynomial.fit(barycentred_s, truth.turns(seen_s), 5)
    misplaced = Prediction(clock.text)
    misplaced.turns = phase
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.pfd").write_bytes(barycentred_pfd(misplaced, position=(RA, DEC[1:]))[".pfd"])

    (par,) = par_files(tmp_path, "--catalogue", catalogue).values()
    assert f"DECJ     {DEC}" in par.read_text() and "is wrong" in par.read_text() and "J0600-0034" in par.name
    assert worst_turns(predict(psrchive, par, "gmrt", tmp_path), truth) < 0.05


def test_a_fold_whose_polycos_are_lost_gets_no_par_file_and_no_errors_until_they_come(psrchive, tmp_path):
    truth = predict(psrchive, true_par(tmp_path / "true.par", 211, TIGHT_ORBIT), "gmrt", tmp_path)
    write_fold(pfd_from_polycos, truth, tmp_path / "in")
    polycos = next(tmp_path.glob("in/*.polycos"))
    polycos.rename(tmp_path / "aside")
    assert not par_files(tmp_path)
    (row,) = running.rows_of(tmp_path / "run" / "shortlist.csv")
    assert row["period_sigma_s"] == row["p_dot"] == ""
    assert (
        ".polycos" in running.psrvote("export", tmp_path / "run", "--out", tmp_path / "pars", "--format", "par").output
    )

    (tmp_path / "aside").rename(polycos)
    assert par_files(tmp_path)
    (row,) = running.rows_of(tmp_path / "run" / "shortlist.csv")
    assert 1 / float(row["period_s"]) == pytest.approx(
        truth.hz([LENGTH_S / 2])[0], abs=3 * 211**2 * float(row["period_sigma_s"])
    )


def test_terzan_5_n_gets_the_ephemeris_of_a_fold_that_has_one(data, tmp_path):
    (tmp_path / "in").symlink_to(data / "formats/presto")
    (text,) = (par.read_text() for par in par_files(tmp_path).values() if "F0       115.4" in par.read_text())
    f0, f1 = (float(re.search(rf"{key} +(\S+)", text)[1]) for key in ("F0", "F1"))
    # The mean of the four other folds.
    assert (f0, f1) == (pytest.approx(115.416356, abs=3e-5), pytest.approx(8.2e-7, abs=3e-7))
