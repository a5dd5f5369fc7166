import re
import shlex
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import running
from psrvote import read
from psrvote.candidate import Frame
from psrvote.formats.pfd import Pfd
from psrvote.run import open_run
from psrvote.show.export.par import par_file
from psrvote.sifting import load_catalogue
from psrvote.sifting.galaxy import along_sight_lines


@pytest.fixture(scope="module")
def real(data, tmp_path_factory):
    """Known pulsars in every format, and their par files."""
    folder = tmp_path_factory.mktemp("follow-up")
    inputs = [data / "candidates" / name for name in ("htru", "ghrss")] + [data / "formats" / "psrfits"]
    catalogue = data / "catalogues" / "psr_catalog.txt"
    running.psrvote("run", *inputs, "--out", folder / "run", "--catalogue", catalogue, "--images", "none")
    running.psrvote("export", folder / "run", "--out", folder / "pars", "--format", "par")
    return (
        open_run(folder / "run").to_pandas(10).set_index("id"),
        sorted(folder.glob("pars/*.par")),
        load_catalogue(catalogue),
    )


def test_each_groups_ephemeris_has_the_barycentric_frequency_of_its_known_pulsar(real):
    table, pars, known = real
    assert len(pars) == table.group.nunique()
    offsets = []
    for par in pars:
        row, ours = table.loc[par.stem.rpartition("_")[2]], load_catalogue(par)
        assert ours.epoch_mjd[0] == pytest.approx(row.mjd, abs=0.05)
        if row.harmonic == "1" and not known.orbital_doppler[at := known.names.index(row.known_pulsar)]:
            then = known.frequency_hz[at] + known.spin_down[at] * 86_400 * (row.mjd - known.epoch_mjd[at])
            offsets.append(abs(ours.frequency_hz[0] / then - 1))
    assert len(offsets) > 10 and np.nanmedian(offsets) < 1e-5  # The Earth's orbit makes up to 1e-4.


def test_tempo2_predicts_from_a_par_file_the_period_that_the_telescope_saw(real, psrchive, tmp_path, monkeypatch):
    """The archives' periods are topocentric. prepfold gives both kinds."""
    monkeypatch.chdir(tmp_path)
    table, pars, _ = real
    rows = [(par, table.loc[par.stem.rpartition("_")[2]]) for par in pars]
    archives, folds = ([each for each in rows if name in each[1].path] for name in ("/psrfits/", "/ghrss/"))
    for par, row in archives + folds[:1]:
        site, seen_s, middle = "meerkat", row.period_s, row.mjd + read(row.path).duration_s / 2 / 86_400
        if row.path.endswith(".pfd"):
            fold = Pfd.of(Path(row.path).read_bytes())
            site, seen_s = "gmrt", row.period_s * fold.topocentric[0] / fold.barycentric[0]
        psrchive("tempo2", "-f", par, "-polyco", f"{middle - 0.1} {middle + 0.1} 60 12 12 {site} 1400", "-tempo1")
        lines = [line.split() for line in Path("polyco_new.dat").read_text().replace(site, " ").splitlines()]
        at = min(range(0, len(lines), 6), key=lambda at: abs(float(lines[at][3]) - middle))
        minutes = 1440 * (middle - float(lines[at][3]))
        predicted_hz = float(lines[at + 1][1]) + (float(lines[at + 2][1]) + 2 * float(lines[at + 2][2]) * minutes) / 60
        assert predicted_hz * seen_s == pytest.approx(1, abs=1e-8 if site == "meerkat" else 3e-7)
    assert len(archives) == 2


def test_every_export_takes_every_real_format(data, tmp_path):
    running.psrvote("run", data / "formats", "--out", run := tmp_path / "run", "--min-votes", 1)
    for kind in "par", "candyjar", "parquet", "clfresult", "pics-scores":
        running.psrvote("export", run, "--out", tmp_path / kind, "--format", kind)
    leaders = open_run(run).to_pandas(1).query("group_best")
    assert (tmp_path / "par" / "refold.txt").read_text().count("\ndspsr ") == len(leaders)
    # Ter5 A was folded only with an ephemeris.
    assert len(load_catalogue(tmp_path / "par").names) == len(leaders.dropna(subset=["ra_deg", "mjd"])) - 1 > 5


@pytest.mark.parametrize("frame", [*Frame, None])
@pytest.mark.parametrize(("p_dot", "error"), [(None, None), (0, None), (1e-11, 1e-10), (1e-9, 1e-10)])
def test_a_par_file_has_an_f1_only_if_it_is_significant(frame, p_dot, error):
    values = defaultdict(type(None), period_s=0.5, ra_deg=10, dec_deg=-20, mjd=59_000, telescope="MeerKAT")
    values |= {"path": b"a.ar", "duration_s": 600}
    text = par_file(values | {"frame": frame, "p_dot": p_dot, "p_dot_sigma": error}, None)
    assert float(re.search(r"F1 +(\S+)", text)[1]) == pytest.approx(-4e-9 * (p_dot == 1e-9), rel=0.1)


def test_the_refolding_lines_name_each_par_file_and_keep_odd_names_as_text(field, psrvote, tmp_path):
    psrvote("export", field / "run", "--out", tmp_path, "--format", "par")
    lines = [shlex.split(line, comments=True) for line in (tmp_path / "refold.txt").read_text().splitlines()]
    commands = list(filter(None, lines))
    assert [words[0] for words in commands] == ["prepfold", "dspsr", "psrfold_fil"] * 10
    assert all((tmp_path / words[2]).is_file() for words in commands)
    (worked_on := tmp_path / commands[0][2]).write_text("mine")
    psrvote("export", field / "run", "--out", tmp_path, "--format", "par")
    assert worked_on.read_text() == "mine" and len(list(tmp_path.glob("*.par"))) == 11


def test_the_galaxys_dm_and_distances_are_those_of_the_model_itself():
    """pygedm's values for Vela, the Crab and B1937+21. The last is 47 Tucanae with a DM beyond the Galaxy's."""
    sights = along_sight_lines([128.836, 83.633, 294.911, 6.02], [-45.176, 22.014, 21.583, -72.08], [68, 56.8, 71, 60])
    assert sights["max_galactic_dm"] == pytest.approx([491.5, 243.0, 574.4, 30.04], rel=0.01)
    assert sights["distance_kpc"] == pytest.approx([0.328, 1.311, 2.896, np.nan], rel=0.1, nan_ok=True)
