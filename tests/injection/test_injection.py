import hashlib
import shutil
import tarfile

import numpy as np
import pytest

import psrvote as library
from psrvote import config
from psrvote.candidate import Candidate
from psrvote.cube import Cube
from psrvote.run import open_run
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
