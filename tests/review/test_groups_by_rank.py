"""Two nights of a simulated survey, in the report and in review."""

import shutil
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from psrvote.labelled.label_file import LabelFile
from psrvote.labelled.labels import Opinion
from psrvote.run import open_run
from psrvote.show.report.evidence import combined_profile, evidence_of
from psrvote.show.report.overview import report_on
from psrvote.show.review.queue import Filters
from reviewing import choose, click, press, shown, verdicts, visit
from running import rows_of

SURVEY = """
fields: 1
days: 8
beams: 7
overlap: 0.8
pulsars:
  - {count: 1, snr: 25, period_s: 0.03}
  - {count: 1, snr: 25, period_s: 0.07, days: 1}
  - {count: 4, snr: 4.8, period_s: [0.003, 0.02]}
noise: 150
"""


@pytest.fixture(scope="module")
def nights(tmp_path_factory, psrvote):
    """A run that lacked the bright repeater's best folds, until a second command. Its best member was labelled."""
    folder = tmp_path_factory.mktemp("nights")
    (folder / "survey.yaml").write_text(SURVEY)
    psrvote("simulate", "--survey", folder / "survey.yaml", "--out", folder / "survey")
    repeats = [row for row in rows_of(folder / "survey" / "truth.csv") if float(row["true_period_s"]) == 0.03]
    late = [folder / "survey" / row["path"] for row in sorted(repeats, key=lambda row: float(row["snr"]))[-12:]]
    for path in late:
        path.rename(folder / path.name)
    psrvote("run", folder / "survey" / "folds", "--out", folder / "run")
    judged = rows_of(folder / "run" / "groups.csv")[0]
    LabelFile(folder / "run").set(judged["id"], judged["path"], "bob", Opinion("pulsar", "bob"))
    for path in late:
        (folder / path.name).rename(path)
    time.sleep(1)  # Commands are told apart by their second.
    log = psrvote("run", folder / "survey" / "folds", "--out", folder / "run")
    shutil.rmtree(folder / "survey" / "folds")
    return folder, log


@pytest.fixture
def run(nights, tmp_path):
    return shutil.copytree(nights[0] / "run", tmp_path / "run")


@pytest.fixture
def groups(run):
    return rows_of(run / "groups.csv")


@pytest.fixture
def review(page, server):
    return visit(page, server.url)


def test_a_faint_repeater_with_no_vote_is_shown_with_its_plots_and_lone_noise_is_not(nights, review, run, groups):
    kinds = {row["path"].rpartition("/")[2]: row["kind"] for row in rows_of(nights[0] / "survey" / "truth.csv")}
    faint = next(group for group in groups if group["votes"] == "0")
    assert int(faint["days"]) > 2 and faint["id"] in review.evaluate("state.queue")
    assert {kinds[name] for name in choose(review)} == {"pulsar"}
    queued = review.evaluate("state.queue.length")
    expect(review.locator("#further")).to_contain_text(f"poor odds: {len(groups) - queued}")
    click(review, "#further button")
    assert review.evaluate("state.queue") == [group["id"] for group in groups]

    review.goto((run / "report.html").as_uri())
    assert review.locator("#discoveries tbody tr").count() == review.locator("article").count() == queued
    card = review.locator("article", has_text=faint["id"])
    assert faint["why"] in card.inner_text() and card.locator(".fold").is_visible()
    assert "makes a peak of noise too" in card.inner_text()


def test_what_has_grown_leads_the_log_and_the_report_and_has_a_filter(nights, review, run, groups, psrvote):
    assert "since the last command: 0 first seen, 1 grown" in nights[1]
    choose(review, grown="latest")
    assert review.evaluate("state.queue") == [groups[0]["id"]]
    assert len(choose(review, grown=groups[0]["first_seen"])) > 1
    review.goto((run / "report.html").as_uri())
    (card,) = review.locator("#new article").all_inner_texts()
    assert groups[0]["id"] in card and "has grown" in card and "labelled pulsar" in card


def test_a_judged_source_does_not_come_back_with_a_brighter_detection(review, run, groups):
    (earlier,) = verdicts(run)
    assert earlier != groups[0]["id"] and groups[0]["verdict"] == "pulsar"
    assert shown(review) == groups[1]["id"] and review.inner_text("#labelled") == "1 labelled"
    press(review, "Home")
    expect(review.locator("#opinions")).to_contain_text("given to another member")
    press(review, "5")
    expect(review.locator("#queue .verdict")).to_have_text("noise")
    press(review, "u")
    expect(review.locator("#queue .verdict")).to_have_text("pulsar")
    click(review, "#opinions button")
    assert shown(review) == earlier
    choose(review, verdict="none")
    assert review.evaluate("state.queue")[0] == groups[1]["id"]


def test_a_label_on_any_member_counts_for_the_group_until_it_is_removed(review, groups):
    press(review, "g", "3")
    assert shown(review) != groups[1]["id"] and review.inner_text("#labelled") == "2 labelled"
    expect(review.locator("#reached")).to_contain_text("The best 2 groups")
    press(review, "Backspace")
    assert review.inner_text("#labelled") == "1 labelled"
    expect(review.locator("#reached")).to_contain_text("The best group has")


def test_a_label_that_an_editor_removes_no_longer_counts(server, run):
    assert server.session.queue(Filters())["reached"]["groups"] == 1
    (run / "labels.csv").unlink()
    assert server.session.queue(Filters())["reached"]["groups"] == 0


def test_a_group_that_is_labelled_as_false_is_no_discovery(nights, page, groups):
    run = open_run(shutil.copytree(nights[0] / "run", nights[0] / "judged"))
    LabelFile(run.path).set(groups[1]["id"], "", "ann", Opinion("noise", "ann"))
    page.set_content(report_on(run, run.sifting).decode())
    text = page.inner_text("#discoveries")
    assert groups[0]["group"] in text and groups[1]["group"] not in text and "or noise: 1." in text


def test_best_n_opens_with_so_many_groups_whatever_their_odds(page, run, groups, start_review):
    visit(page, start_review(run, "--best", "20")[1])
    assert page.evaluate("state.queue") == [group["id"] for group in groups[:20]]


def test_a_cards_terms_add_up_and_its_ellipse_is_the_groups(run, groups):
    opened = open_run(run)
    evidence, group = evidence_of(opened, opened.sifting, 1), groups[0]
    assert sum(term for _, term in evidence["terms"]) == pytest.approx(float(group["log_odds"]), abs=0.01)
    assert len({round(mjd) for mjd, *_ in evidence["days"]}) == int(group["days"])
    east, north = np.array(evidence["sky"]["ellipse"][:-1]).T / 60
    errors = [float(group[name]) for name in ("ra_error_deg", "dec_error_deg", "position_correlation")]
    assert [east.max(), north.max(), np.corrcoef(east, north)[0, 1]] == pytest.approx(errors, rel=0.01, abs=1e-5)
    # The brightest beam is the nearest.
    assert np.hypot(*np.array(evidence["sky"]["beams"]).T[:2]).argmin() == 0


def test_profiles_are_turned_to_fit_before_they_are_added():
    pulse = np.zeros((2, 48, 48))
    pulse[..., [20, 21, 30]] = 5, 3, 2
    total = combined_profile([(pulse, 2.0), (np.roll(pulse, 7, axis=-1), 1.0), (np.roll(pulse, -19, axis=-1), 1.0)])
    np.testing.assert_allclose(total, 4 * (pulse[0, 0] - pulse.mean()))
