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
from psrvote.review.labels import LabelFile
from psrvote.review.server import ReviewServer
from psrvote.review.session import ReviewSession
from psrvote.run import open_run

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def server(run):
    """The real server, in this process, which spares each test its start-up."""
    with ReviewServer(ReviewSession(open_run(run))) as server:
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
    assert verdicts(run) == ["noise", "unsure", "interference", "noise"]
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


def test_labels_survive_a_crash_and_a_moved_survey_and_train_a_model(field, run, page, start_review, psrvote, tmp_path):
    process, address = start_review(run)
    assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
    page.goto(address)
    press(page, *"111113444")
    process.kill()
    press(page, "1")
    expect(page.locator("#alarm")).to_contain_text("does not answer")

    moved = shutil.copytree(field / "candidates", tmp_path / "moved")
    psrvote("run", moved, "--out", run, "--workers", 1, "--images", "none")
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
    "body", [{"id": "none", "verdict": "noise"}, {"id": 0, "verdict": "noise"}, {"id": "a", "verdict": "x"}, []]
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
            labels.set("", f"/{name}/{number}.pfd", "noise")

    with ThreadPoolExecutor() as pool:
        list(pool.map(label_many, "ab"))
    assert len(verdicts(tmp_path)) == 40
    assert [each.name for each in tmp_path.iterdir()] == ["labels.csv"]


def test_saving_a_label_keeps_all_that_was_typed_and_the_files_mode(tmp_path):
    typed = [
        "Ann's labels\r\n",
        "note;path;label;verdict;time;format_version\r\n",
        "# from Tuesday\r\n",
        '"look again\n# with pdmp";/a.pfd;1;pulsar;;1;no heading\r\n',
        '"first\n# second";/b.pfd;0;RFI;;1;;nor here\r\n',
    ]
    (path := tmp_path / "labels.csv").write_bytes("".join(typed).encode())
    path.chmod(0o600)
    labels = LabelFile(tmp_path)
    labels.set("a" * 16, "/a.pfd", "noise")
    labels.set("c" * 16, "/c.pfd", "known")
    assert LabelFile(tmp_path).verdicts() == {"a" * 16: "noise", "/b.pfd": "interference", "c" * 16: "known"}
    labels.set("a" * 16, "/a.pfd", None)
    labels.set("c" * 16, "/c.pfd", None)
    typed[1] = typed[1].replace("\r", ";;;id\r")
    typed[3] = f'"look again\n# with pdmp";/a.pfd;;;;1;no heading;;{"a" * 16}\r\n'
    assert path.read_bytes().decode() == "".join(typed)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("row", "cause"),
    [("1,pulsar,,2", "format version 2"), ("1,pulsr,,1", "not a label"), ("1,noise,,1", "contradicts")],
)
def test_labels_that_cannot_be_understood_are_left_alone(tmp_path, row, cause):
    (tmp_path / "labels.csv").write_text(text := f"path,label,verdict,time,format_version\n/a.pfd,{row}\n")
    with pytest.raises(UsageError, match=f"line 2: .*{cause}"):
        LabelFile(tmp_path).set("b" * 16, "/b.pfd", "noise")
    assert (tmp_path / "labels.csv").read_text() == text
