import json
import re
from datetime import datetime, timedelta

import numpy as np
import pytest
from matplotlib.image import imread

from psrvote import read
from psrvote.candidate import Frame
from psrvote.errors import UsageError
from psrvote.formats.pfd import Pfd
from psrvote.labelled import load_examples
from psrvote.run import open_run
from psrvote.show.export import candyjar
from psrvote.sky import parse_position, to_galactic

TEXT_COLUMNS = re.compile(r".*_(name|path)|ra|dec|utc_start|known_pulsar|status|position_fault|group")


@pytest.fixture(scope="module")
def folder(field, psrvote, tmp_path_factory):
    folder = tmp_path_factory.mktemp("candyjar") / "out"
    psrvote("export", field / "run", "--out", folder, "--format", "candyjar", "--min-votes", 10)
    return folder


def rows_of(folder):
    """As CandyJar reads them: cut at every comma."""
    header, *lines = (folder / "candidates.csv").read_text(encoding="ascii").splitlines()
    assert not any("pointing_id" in line or "utc_start" in line or line[0] == "#" for line in lines)
    return [dict(zip(header.split(","), line.split(","), strict=True)) for line in lines]


def test_the_table_keeps_candyjars_rules(folder):
    rows = rows_of(folder)
    assert len(rows) == 24
    for row in rows:
        assert all(re.fullmatch(r"NaN|[-+.\de]+", row[name]) for name in row if not TEXT_COLUMNS.fullmatch(name))
        assert sum(row["png_path"] in other["png_path"] for other in rows) == 1
        assert (folder / row["png_path"]).read_bytes().startswith(b"\x89PNG")
        start = datetime(1858, 11, 17) + timedelta(float(row["mjd_start"]))
        assert abs(datetime.fromisoformat(row["utc_start"]) - start).total_seconds() <= 0.5
        beams = json.loads((folder / row["metafile_path"]).read_text())["beams"]
        assert beams[row["beam_name"]].split(", ")[1:] == ["radec", row["ra"], row["dec"]]


def test_the_folder_has_every_column_and_key_of_a_real_one(folder, data):
    row = rows_of(folder)[0]
    header, _, real = (data / "candyjar" / "candidates.csv").read_text().splitlines()[:3]
    assert set(header.split(",")) <= row.keys()
    real_keys = json.loads(next((data / "candyjar").glob("*.meta")).read_text()).keys()
    assert real_keys - json.loads((folder / row["metafile_path"]).read_text()).keys() == {
        "coherent_nchans",
        "incoherent_nchans",
    }
    ra, dec, *galactic = real.split(",")[4:8]
    assert to_galactic(*parse_position(ra, dec)) == pytest.approx(tuple(map(float, galactic)), abs=1e-3)


def test_labels_saved_by_candyjar_find_their_candidates(folder, field, read_csv):
    plots = [row["png_path"] for row in rows_of(folder)]
    lines = [f"0,2021-03-04T05:06:07,{png},{'RFI' if 'everywhere' in png else 'T1_CAND'}\n" for png in plots]
    (folder / "me.csv").write_text("".join(["beamid,utc,png,classification\n", *lines]))
    examples = load_examples(folder / "me.csv")
    shortlist = read_csv(field / "run" / "shortlist.csv")
    pulsars = sorted(float(row["snr"]) for row in shortlist if "everywhere" not in row["path"])
    assert sorted(examples.inputs[examples.labels, examples.columns.index("profile_snr")]) == pytest.approx(
        pulsars, rel=1e-3
    )
    assert len(examples.labels) == 24


def test_plots_come_from_the_run_when_the_files_are_gone(field, files_gone, tmp_path):
    assert candyjar.export(open_run(field / "run"), tmp_path) == 28
    panels = [imread(tmp_path / row["png_path"])[300:680, 80:340, 0] for row in rows_of(tmp_path)[:24]]
    assert all(panel.std() > 0.1 for panel in panels)


def test_a_folder_of_other_files_is_left_alone(field, tmp_path):
    (tmp_path / "candidates.csv").write_text("mine")
    with pytest.raises(UsageError, match="holds other files"):
        candyjar.export(open_run(field / "run"), tmp_path)
    assert (tmp_path / "candidates.csv").read_text() == "mine"


def test_an_export_that_was_cut_short_draws_only_the_plots_that_it_lacks(field, tmp_path, monkeypatch):
    run, draw, drawn = open_run(field / "run"), candyjar.save_plot, []

    def draw_until_the_twelfth(candidate, target, *more):
        drawn.append(target)
        if len(drawn) == 12:
            raise KeyboardInterrupt
        draw(candidate, target, *more)

    monkeypatch.setattr("psrvote.store.reopening._IN_A_TASK", 5)
    monkeypatch.setattr(candyjar, "save_plot", draw_until_the_twelfth)
    with pytest.raises(KeyboardInterrupt):
        candyjar.export(run, tmp_path)
    count = candyjar.export(run, tmp_path)
    assert len(drawn) == count + 2 and set(drawn) == set((tmp_path / "plots").iterdir())


def test_the_spin_is_the_telescopes_whatever_the_folds_frame(data, psrvote, tmp_path):
    """Ter5 N, folded from raw data and from a barycentred time series. The first file has both frames."""
    presto = data / "formats" / "presto"
    both = Pfd.of((presto / "Ter5_080912_short2bits_8.66ms_Cand.pfd").read_bytes())
    folds = list(presto.glob("Ter5*Cand*.pfd"))
    assert {read(path).frame for path in folds} == {Frame.BARYCENTRIC, Frame.BARYCENTRED}
    psrvote("run", *folds, "--out", tmp_path / "run", "--images", "none", "--workers", 1)
    psrvote("export", tmp_path / "run", "--out", tmp_path / "jar", "--format", "candyjar")
    stored = open_run(tmp_path / "run").to_pandas().set_index("path")
    (seen_s, seen_dot, _), (period_s, p_dot, _) = both.topocentric, both.barycentric
    for row in rows_of(tmp_path / "jar"):
        f0, f1, acceleration, start, pepoch, seconds = (
            float(row[name]) for name in ("f0_opt", "f1_opt", "acc_opt", "mjd_start", "pepoch", "tobs")
        )
        assert (start - both.mjd) * 86_400 == pytest.approx(0, abs=0.5)  # The dispersion delay is 0.17 s.
        at_start = f0 - f1 * (pepoch - start) * 86_400  # As the button for prepfold has it.
        times = np.linspace(0, seconds, 20)
        turns = (at_start - 1 / seen_s) * times + (f1 + seen_dot / seen_s**2) * times**2 / 2
        assert np.ptp(turns) < 0.1 and abs(float(row["f0_user"]) - f0) * seconds < 0.5
        assert acceleration == pytest.approx(-f1 / f0 * 299_792_458)
        ours = stored.loc[row["candidate_tarball_path"]]
        ratio = (period_s + p_dot * seconds / 2) / (seen_s + seen_dot * seconds / 2)  # PRESTO's, at the middle.
        assert f0 * ours.period_s == pytest.approx(ratio, abs=2e-9)
        assert -f1 / f0**2 - ours.p_dot == pytest.approx(seen_dot - p_dot, rel=0.05, abs=0)


def test_a_fold_with_no_dm_has_no_distance_and_one_beyond_the_galaxy_the_furthest(data, psrvote, tmp_path):
    presto = data / "formats" / "presto"
    events, radio = presto / "M28A_bary_PSR_1824-2452A.pfd", presto / "Ter5_080912_short2bits_8.66ms_Cand.pfd"
    (tmp_path / "list.csv").write_text(f"path,ra,dec\n{events},276.1,-24.9\n{radio},192.9,27.1\n")
    psrvote("run", tmp_path / "list.csv", "--out", tmp_path / "run", "--images", "none")
    psrvote("export", tmp_path / "run", "--out", tmp_path / "jar", "--format", "candyjar")
    distances = {row["candidate_tarball_path"]: row["dist_ymw16"] for row in rows_of(tmp_path / "jar")}
    assert distances == {str(events): "NaN", str(radio): "25000.0"}
