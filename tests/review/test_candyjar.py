import json
import re
from datetime import datetime, timedelta

import pytest
from matplotlib.image import imread

from psrvote.errors import UsageError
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
