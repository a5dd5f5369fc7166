import json
import shutil
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError

import psutil
import pytest

from psrvote.errors import UsageError
from psrvote.labelled import load_examples
from psrvote.review.desk import Desk
from psrvote.review.labels import LabelFile
from psrvote.review.server import ReviewServer
from psrvote.sifting.outcome import open_sifting
from psrvote.store import open_run

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def server(run):
    """The real server, in this process, which spares each test its start-up."""
    opened = open_run(run)
    with ReviewServer(Desk(opened, open_sifting(opened))) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def review(page, server):
    page.goto(server.url)
    expect(page.locator("#place")).to_have_text("1 of 10")
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    page.evaluate("actions")


def choose(page, **filters):
    for name, value in filters.items():
        page.select_option(f"[name={name}]", value)
    page.evaluate("actions")
    return [Path(row.get_attribute("title")).name for row in page.locator("#queue tr").all()]


def search(page, text):
    press(page, "/", *text, "Enter")


def verdicts(run):
    return list(LabelFile(run).verdicts().values())


def test_the_queue_is_the_shortlist_best_first_with_one_member_of_each_group(review, run, read_csv):
    rows = [row for row in read_csv(run / "shortlist.csv") if row["group_best"] == "true"]
    assert [name[:3] for name in choose(review)] == [Path(row["path"]).name[:3] for row in rows]
    assert len(choose(review, members="all")) == 24


def test_filters_never_hide_a_weak_match_unless_asked_for_other_things(review):
    assert {"known.pfd", "weak.pfd", "everywhere.pfd"} <= set(choose(review))
    assert {"known.pfd", "weak.pfd"} & set(choose(review, known="hide")) == {"weak.pfd"}
    assert sorted(choose(review, known="only")) == ["known.pfd", "weak.pfd"]
    assert choose(review, min_votes="0")[-1] == "missed.pfd"
    assert choose(review, known="show", many_beams="only") == ["everywhere.pfd"]
    assert choose(review, known="only") == []
    expect(review.locator("#empty")).to_be_visible()


def test_a_card_shows_the_nets_the_scores_and_the_group_when_the_files_are_gone(files_gone, review, run):
    search(review, "repeated")
    assert review.locator("#nets .yes").count() == 10
    assert review.locator("#scores .faint").all_inner_texts() == list(open_run(run).columns)
    assert review.evaluate("shown.fold.profile.length") == 48
    folders = set()
    for _ in range(3):
        press(review, "g")
        folders.add(Path(review.inner_text("#folder")).name)
    assert folders == {"beam00", "beam01", "beam02"}
    press(review, "f")
    expect(review.locator("#alarm")).to_contain_text("No such file")


def test_the_full_plot_comes_from_the_file(review):
    press(review, "f")
    assert review.evaluate("document.querySelector('#full-plot[open] img').naturalWidth") > 1000


def test_keys_pressed_ahead_label_one_candidate_each_and_undo_retraces_them(review, run):
    press(review, "1", "2", "3", "4", "5")
    assert verdicts(run) == ["pulsar", "known", "unsure", "interference", "noise"]
    press(review, "Home", "5", "Backspace")
    assert verdicts(run) == ["unsure", "interference", "noise", "noise"]
    press(review, "u", "u", "u")
    assert sorted(verdicts(run)) == ["interference", "known", "pulsar", "unsure"]
    assert review.inner_text("#place") == "5 of 10"
    assert len(choose(review, verdict="none")) == 6


def test_a_held_key_labels_only_one_candidate(review, run):
    for _ in range(4):
        review.keyboard.down("5")
    review.evaluate("actions")
    assert verdicts(run) == ["noise"]


def test_a_label_that_cannot_be_saved_stops_the_review_there(review, run):
    (run / "labels.csv").mkdir()
    press(review, "1", "1")
    expect(review.locator("#alarm")).to_contain_text("not saved")
    assert review.inner_text("#place") == "1 of 10"


def test_file_names_are_only_text(review):
    search(review, "onerror")
    assert review.inner_text("#file").startswith('<img src=x onerror="window.ran=1">')
    assert review.locator("main img").count() == 0


def test_labels_survive_a_crash_and_a_later_run_and_train_a_model(field, run, page, start_review, psrvote, tmp_path):
    process, address = start_review(run)
    assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
    page.goto(address)
    press(page, *"111113444")
    process.kill()
    press(page, "1")
    expect(page.locator("#alarm")).to_contain_text("does not answer")

    shutil.copy(field / "candidates" / "stray0.pfd", tmp_path / "new.pfd")
    psrvote("run", tmp_path / "new.pfd", field / "candidates", "--out", run, "--workers", 1, "--images", "none")
    page.goto(start_review(run)[1])
    expect(page.locator("#place")).to_have_text("10 of 10")
    press(page, "5")
    assert sorted(load_examples(run / "labels.csv").labels) == [False] * 4 + [True] * 5
    psrvote("train", run / "labels.csv", "--out", tmp_path / "model")
    assert (tmp_path / "model" / "model.json").exists()


@pytest.mark.parametrize("token", [None, "", "wrong", "é"])
def test_nothing_is_served_or_saved_without_the_token(server, run, token):
    root = server.url.partition("?")[0]
    body = json.dumps({"id": 0, "verdict": "noise"}).encode()
    headers = {} if token is None else {"X-Token": token}
    page = root if token is None else f"{root}?token={urllib.parse.quote(token)}"
    for request in (page, *(urllib.request.Request(f"{root}api/{to}", body, headers) for to in ("card", "label"))):
        with pytest.raises(HTTPError, match="403"):
            urllib.request.urlopen(request)
    assert not (run / "labels.csv").exists()


@pytest.mark.parametrize(
    "body", [{"id": 10**6, "verdict": "noise"}, {"id": -1, "verdict": "noise"}, {"id": 0, "verdict": "x"}, []]
)
def test_a_wrong_request_is_refused(server, run, body):
    address = server.url.partition("?")[0] + "api/label"
    with pytest.raises(HTTPError, match="400"):
        urllib.request.urlopen(urllib.request.Request(address, json.dumps(body).encode(), {"X-Token": server.token}))
    assert not (run / "labels.csv").exists()


def test_two_reviewers_lose_none_of_each_others_labels(tmp_path):
    def label_many(name):
        labels = LabelFile(tmp_path)
        for number in range(20):
            labels.set(f"/{name}/{number}.pfd", "noise")

    with ThreadPoolExecutor() as pool:
        list(pool.map(label_many, "ab"))
    assert len(verdicts(tmp_path)) == 40


def test_a_column_added_in_a_spreadsheet_is_kept(tmp_path, read_csv):
    (tmp_path / "labels.csv").write_text(
        "note;path;label;verdict;time;format_version\r\nlook again;/a.pfd;1;pulsar;;1\r\n"
    )
    LabelFile(tmp_path).set("/a.pfd", "noise")
    (row,) = read_csv(tmp_path / "labels.csv")
    assert (row["label"], row["note"]) == ("0", "look again")


@pytest.mark.parametrize(
    "text", ["path,label\n/a.pfd,1\n", "path,label,verdict,time,format_version\n/a.pfd,1,pulsar,,2\n"]
)
def test_labels_in_another_format_are_left_alone(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(UsageError, match=r"format.version"):
        LabelFile(tmp_path).set("/b.pfd", "noise")
    assert (tmp_path / "labels.csv").read_text() == text
