import hashlib
import shutil
import tarfile
from importlib.metadata import version
from operator import eq

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import psrvote as library
from psrvote import config
from psrvote.candidate import Candidate
from psrvote.cube import Cube
from psrvote.run import open_run
from psrvote.show.review.session import Edit, ReviewSession
from psrvote.simulate.injection.ranks import Held
from psrvote.simulate.injection.trials import Injector, Population, draw_hosts
from running import ROOT, candidates_in, copy_of, finish, holding, outcome, psrvote, rows_of, start, wait_until


@pytest.fixture(scope="module")
def plain_run(survey, tmp_path_factory):
    """Of 30 loose files, and 30 in a compressed archive."""
    folder = tmp_path_factory.mktemp("hosts")
    copy_of(survey, folder / "survey", 30)
    with tarfile.open(folder / "survey" / "more.tar.gz", "w:gz", compresslevel=1) as archive:
        for path in candidates_in(survey)[30:60]:
            archive.add(path, path.name)
    psrvote("run", folder / "survey", "--out", folder / "run", "--images", "none")
    return folder / "run"


@pytest.fixture(scope="module")
def injected(plain_run):
    run = shutil.copytree(plain_run, plain_run.with_name("injected"))
    return run, psrvote("inject", run, "--count", 420).stdout


def digests(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in folder.iterdir()}


def test_the_shipped_population_states_the_defaults():
    assert config.load(ROOT / "configs" / "population.yaml", Population) == Population()


def test_every_fold_hosts_its_share_and_the_table_and_the_terminal_agree(injected, plain_run):
    run, told = injected
    rows = rows_of(run / "injections.csv")
    assert set(np.unique([row["host"] for row in rows], return_counts=True)[1]) == {7}
    snr, votes = (np.array([float(row[name]) for row in rows]) for name in ("true_snr", "votes"))
    assert 5 <= snr.min() < 5.5 and 45 < snr.max() <= 50
    assert np.mean(votes[snr < 7] == 10) + 0.2 < np.mean(votes[snr > 20] == 10)
    for row in rows_of(run / "completeness.csv"):
        assert float(row["injected_percent"]) == pytest.approx(100 * np.mean(votes >= int(row["min_votes"])), abs=0.01)
    assert f"{100 * np.mean(votes == 10):.1f} %" in told and "not the search" in told
    assert outcome(run) == outcome(plain_run) and open_run(run).complete


def test_injections_rank_among_the_groups_and_the_best_hold_their_share(injected):
    run, told = injected
    injections, groups, held = (pd.read_csv(run / f"{name}.csv") for name in ("injections", "groups", "best"))
    odds = injections.log_odds.to_numpy()[:, None]
    above, about = ((groups.log_odds.to_numpy() > odds + change).sum(axis=1) for change in (0.01, -0.01))
    assert injections["rank"].between(above + 1, about + 1).all() and injections["rank"].nunique() > 5
    row = held.query("best == 10 and low == 8").iloc[0]
    assert row.kept == np.sum(injections["rank"][injections.true_snr.between(8, 10)] <= 10) < row.injected
    assert f"the best 10 groups hold {row.percent:.0f} " in told


@pytest.mark.parametrize(
    ("percents", "share"), [((91.2, 89.1, 93.0), "91 ± 2 %"), ((100, 78.5, 100), "100 % (78 to 100)")]
)
def test_a_share_never_reaches_past_all(percents, share):
    assert Held(300, 8, 10, 1000, 912, *percents).share == share


def test_a_killed_injection_goes_on_to_the_same_result_and_changes_no_file(injected, plain_run, tmp_path):
    run, before = shutil.copytree(plain_run, tmp_path / "run"), digests(plain_run.with_name("survey"))
    env, held = holding(tmp_path, "more.tar.gz")
    driver = start("inject", run, "--count", 420, env=env)
    wait_until(lambda: held.exists() and list(run.glob("store/injecting/*/*.part")))
    driver.kill()
    held.unlink()
    finish(driver, status=-9)
    assert open_run(run).complete
    assert "; 0 were stored" not in psrvote("inject", run, "--count", 420).stderr
    assert (run / "injections.csv").read_bytes() == (injected[0] / "injections.csv").read_bytes()
    assert digests(plain_run.with_name("survey")) == before


def test_the_report_draws_completeness_at_any_number_of_votes(injected, page):
    page.goto((injected[0] / "report.html").as_uri())
    page.wait_for_selector("#curves canvas")
    pictures = "all => all.map(canvas => canvas.toDataURL())"
    unanimous = page.locator("#curves canvas").evaluate_all(pictures)
    page.select_option("#least", "1")
    assert len({*unanimous, *page.locator("#curves canvas").evaluate_all(pictures)}) == 8


def test_the_report_and_review_say_what_share_the_best_groups_hold(injected, page, tmp_path):
    run = shutil.copytree(injected[0], tmp_path / "run")
    pulsars = pd.read_csv(run / "injections.csv").query("8 <= true_snr < 10")
    page.goto((run / "report.html").as_uri())
    heading, first = (row.split("\t") for row in page.locator("#held tr").all_inner_texts()[:2])
    assert first[0] == "10" and first[heading.index("S/N 8 to 10")].startswith(
        f"{100 * (pulsars['rank'] <= 10).mean():.0f} "
    )

    session = ReviewSession(open_run(run))
    groups = rows_of(run / "groups.csv")
    for group in *groups[:5], groups[6]:
        session.save(Edit(id=group["id"], author="ann", verdict="noise"))
    reached = session.news("ann", 0)["reached"]
    assert reached["groups"] == 5 and 0 < (pulsars["rank"] <= 5).mean() < (pulsars["rank"] <= 10).mean()
    assert dict(reached["held"])["8 to 10"].startswith(f"{100 * (pulsars['rank'] <= 5).mean():.0f} ")


def test_selection_csv_has_the_curves_with_wilsons_intervals(injected):
    pulsars, rows = (rows_of(injected[0] / name) for name in ("injections.csv", "selection.csv"))
    assert ",".join(rows[0]) == "quantity,low,high,min_votes,injected,kept,percent,percent_low,percent_high"
    for row in rows:
        low, high, quantity = float(row["low"]), float(row["high"]), f"true_{row['quantity']}"
        ends_curve = high == max(float(other["high"]) for other in rows if other["quantity"] == row["quantity"])
        inside = [pulsar for pulsar in pulsars if low <= float(pulsar[quantity]) < (np.inf if ends_curve else high)]
        kept = sum(int(pulsar["votes"]) >= int(row["min_votes"]) for pulsar in inside)
        assert (int(row["injected"]), int(row["kept"])) == (len(inside), kept)
        shares = kept / len(inside), *binomtest(kept, len(inside)).proportion_ci(method="wilson")
        assert list(map(float, list(row.values())[-3:])) == pytest.approx(100 * np.array(shares), abs=0.01)
    assert sum(int(row["injected"]) for row in rows) == 420 * 4 * 10


def test_the_reports_numbers_are_those_of_its_selector_even_after_back(injected, page):
    def shown_and_true():
        at_10 = ["snr", 9, 11, int(page.input_value("#least"))]
        rows = pd.read_csv(injected[0] / "selection.csv").values.tolist()
        ((*_, percent, _, _),) = (row for row in rows if row[:4] == at_10)
        return float(page.locator("#curves tr:has-text('9–11') td").nth(2).inner_text()), pytest.approx(
            percent, abs=0.06
        )

    page.goto((injected[0] / "report.html").as_uri())
    assert eq(*(unanimous := shown_and_true()))
    page.select_option("#least", "1")
    assert eq(*shown_and_true()) and shown_and_true()[0] > unanimous[0]
    page.goto("about:blank")
    page.go_back()
    assert eq(*shown_and_true())


def test_the_methods_name_the_versions_the_catalogues_release_and_the_population(plain_run, tmp_path, page):
    run = shutil.copytree(plain_run, tmp_path / "run")
    (tmp_path / "population.yaml").write_text("snr: 12\ndm: [30, 1000]\nvariable: false")
    psrvote("inject", run, "--count", 20, "--seed", 7, "--population", tmp_path / "population.yaml")
    (tmp_path / "psrcat.db").write_text("#CATALOGUE 2.6.1\nPSRJ J0001+01\nRAJ 00:01\nDECJ +01:00\nP0 1\nDM 9\n@\n")
    psrvote("run", "--out", run, "--catalogue", tmp_path / "psrcat.db")
    page.goto((run / "report.html").as_uri())
    text = page.inner_text("#methods")
    for words in f"60 candidates with psrvote {version('psrvote')}", f"numpy {np.__version__}", open_run(run).model:
        assert words in text
    for words in "release 2.6.1", "20 simulated", "seed 7", "logarithm over S/N 12, DM 30 to 1000 pc", "All are steady":
        assert words in text
    curve = {(row["low"], row["high"]) for row in rows_of(run / "selection.csv") if row["quantity"] == "snr"}
    assert [tuple(map(float, ends)) for ends in curve] == [(12, 12)]


def test_injections_count_only_while_the_run_has_their_folds(injected, plain_run, survey, tmp_path, page, caplog):
    run = shutil.copytree(injected[0], tmp_path / "run")
    psrvote("run", plain_run.with_name("survey") / "more.tar.gz", "--out", run)
    page.goto((run / "report.html").as_uri())
    assert "from 210 pulsars" in page.inner_text("#injections h2") and len(rows_of(run / "injections.csv")) == 210
    assert "when it had 60 candidates. 210 more are left out" in page.inner_text("#injections .warning")

    psrvote("run", candidates_in(survey)[-1], "--out", run)
    assert "420 of 420 injections are left out" in caplog.text
    page.reload()
    assert "njected" not in page.inner_text("main") and not (run / "selection.csv").exists()
    assert not rows_of(run / "completeness.csv")[0]["injected_percent"]


def test_the_report_still_names_unread_files_after_an_injection(survey, tmp_path, page):
    (cut := tmp_path / "cut, é.tar").write_bytes(b"x" * 600)
    psrvote("run", *candidates_in(survey)[:3], cut, "--out", run := tmp_path / "run", "--images", "none", status=1)
    page.goto((run / "report.html").as_uri())
    before = page.inner_text("#unread")
    psrvote("inject", run, "--count", 3)
    page.reload()
    assert cut.name in before and page.inner_text("#unread") == before and page.is_visible("#injections")


def test_a_population_is_kept_to_and_a_wrong_one_is_refused(survey, plain_run, tmp_path):
    population = Population(snr=12, period_s=(0.5, 0.2), dm=(3, 4), duty_cycle=0.1, scattering_s=1e-6)
    for number, path in enumerate(candidates_in(survey)[:20]):
        snr, period_s, dm, duty_cycle, _ = Injector(population, 0).inject(library.read(path), number)[1]
        assert snr == pytest.approx(12) and 0.2 <= period_s <= 0.5 and 3 <= dm <= 4 and 0.1 <= duty_cycle < 0.11
    (tmp_path / "wrong.yaml").write_text("snr: [5, lots]")
    assert "snr" in psrvote("inject", plain_run, "--population", tmp_path / "wrong.yaml", status=2).stderr


def test_hosts_are_drawn_whatever_their_votes(plain_run):
    run = open_run(plain_run)
    drawn = np.concatenate([draw_hosts(run, 10, seed)["row"] for seed in range(300)])
    assert 25 < np.bincount(drawn).min() <= np.bincount(drawn).max() < 80


@pytest.mark.parametrize("hosts", ["candidates/htru-beam", "candidates/lotaas", "formats/timer", "formats/pulsarx"])
def test_a_steady_pulsar_in_real_folds_is_found_with_the_snr_and_dm_that_it_was_given(data, hosts):
    folds = list(map(library.read, candidates_in(data / hosts)))
    injector = Injector(
        Population(snr=20, period_s=(0.3, 1), duty_cycle=0.05, dm=30, variable=False, harmonics=False), 1
    )
    found = [library.refine(injector.inject(folds[number % len(folds)], number)[0]) for number in range(40)]
    assert np.median([each.snr for each in found]) == pytest.approx(20, rel=0.1)
    assert np.median([each.dm for each in found]) == pytest.approx(30, abs=8)


def test_a_zapped_channel_gets_no_pulsar(data):
    host = next(
        each
        for each in map(library.read, candidates_in(data / "formats")[::-1])
        if each.cube and not each.cube.variances.all()
    )
    made, _ = Injector(Population(snr=1000), 0).inject(host, 0)
    assert ((made.cube.variances > 0) == (host.cube.variances > 0)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1, 64), (1, 16, 64), (16, 1, 8), (2, 2, 1024), (3, 5, 9)])
def test_a_fold_of_any_shape_can_host_pulsars(shape):
    cells = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    cube = Cube.aligned(cells, *map(np.zeros, shape[:2]))
    for with_cube in cube, None:
        host = Candidate(cube.subints, cube.subbands, cells.sum((0, 1), float), 0.1, 30.0, None, cube=with_cube)
        injector = Injector(Population(rough_share=0.3), 0)
        assert np.isfinite(library.score(injector.inject(host, number)[0] for number in range(60))).all()
