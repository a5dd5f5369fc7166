import json
import shutil
import urllib.request
from pathlib import Path
from urllib.error import HTTPError

import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect

from psrvote.labelled import load_examples
from psrvote.run import open_run
from reviewing import choose, click, press, settle, shown, verdicts, visit
from running import shifted_model


def test_the_queue_is_by_rank_with_one_member_of_each_group(review, run, read_csv):
    groups = [group for group in read_csv(run / "groups.csv") if group["votes"] == "10"]
    assert review.evaluate("state.queue") == [group["id"] for group in groups]
    choose(review, order="votes")
    leaders = [row["id"] for row in read_csv(run / "shortlist.csv") if row["group_best"] == "true"]
    assert review.evaluate("state.queue") == leaders
    assert len(choose(review, members="all")) == 24


def test_filters_never_hide_a_weak_match_unless_asked_for_other_things(review):
    assert {"known.pfd", "weak.pfd", "everywhere.pfd"} <= set(choose(review))
    assert {"known.pfd", "weak.pfd"} & set(choose(review, status="not known")) == {"weak.pfd"}
    assert len(choose(review, status="new or unchecked")) == 7
    assert sorted(choose(review, status="matched")) == ["known.pfd", "weak.pfd"]
    assert choose(review, min_votes="0", max_votes="9") == ["missed.pfd"]
    assert choose(review, status="interference") == []
    expect(review.locator("#empty")).to_be_visible()
    assert choose(review, max_votes="10") == ["everywhere.pfd"]


@pytest.mark.parametrize(
    ("name", "column", "unit"), [("period_ms", "period_s", 1000), ("dm", "dm", 1), ("snr", "snr", 1)]
)
def test_a_range_keeps_those_within_it(review, run, read_csv, name, column, unit):
    values = sorted(unit * float(row[column]) for row in read_csv(run / "shortlist.csv") if row["group_best"] == "true")
    low, high = (str((values[at] + values[at + 1]) / 2) for at in (1, 5))
    assert len(choose(review, **{f"min_{name}": low, f"max_{name}": high})) == 4


def test_search_takes_names_and_ids_as_people_type_them_and_tells_what_the_filters_hide(review):
    first, name = shown(review), review.inner_text("#file")
    assert choose(review, search=first.upper()) == [name]
    assert choose(review, search="PSR jWEAK") == choose(review, search="psr b1234−56") == ["weak.pfd"]
    assert choose(review, search="Jmissed") == []
    expect(review.locator("#hidden")).to_contain_text("hide 1 that matches")
    click(review, "#hidden button")
    assert choose(review) == ["missed.pfd"]


def test_a_card_shows_the_nets_the_scores_and_the_group_when_the_files_are_gone(files_gone, review, run):
    choose(review, search="repeated")
    assert review.locator("#nets .yes").count() == 10
    assert review.inner_text("#facts").count("±") == 5
    assert review.locator("#scores .faint").all_inner_texts() == list(open_run(run).columns)
    assert review.evaluate("state.card.fold.profile.length") == 48
    folders = set()
    for _ in range(3):
        press(review, "g")
        folders.add(Path(review.inner_text("#folder")).name)
    assert folders == {"beam00", "beam01", "beam02"}
    press(review, "f")
    expect(review.locator("#alarm")).to_contain_text("No such file")


def test_the_full_plot_comes_from_the_file(review):
    press(review, "f")
    expect(review.locator("#full-plot[open] img")).to_have_js_property("naturalWidth", 1100)


def test_keys_label_one_candidate_each_and_undo_retraces_them(review, run):
    press(review, *"12345")
    assert list(verdicts(run).values()) == ["pulsar", "known", "unsure", "interference", "noise"]
    press(review, "Home", "5", "Backspace")
    assert list(verdicts(run).values()) == ["noise", "unsure", "interference", "noise"]
    press(review, *"uuu")
    assert list(verdicts(run).values()) == ["pulsar", "known", "unsure", "interference"]
    assert review.inner_text("#place") == "5 of 10"
    assert len(choose(review, verdict="none")) == 6


def test_the_mouse_alone_does_everything_in_a_narrow_window(review, run, read_csv):
    review.context.grant_permissions(["clipboard-read", "clipboard-write"])
    review.set_viewport_size({"width": 1024, "height": 600})
    assert len(choose(review, members="all")) < 24
    review.hover("#queue")
    review.mouse.wheel(0, 1000)
    last = read_csv(run / "shortlist.csv")[-1]
    click(review, f'#queue tr[title="{last["path"]}"]')
    click(review, "#copy")
    assert review.evaluate("navigator.clipboard.readText()") == last["path"]
    click(review, "#plot")
    click(review, "#full-plot img")
    click(review, "#verdicts .noise")
    assert verdicts(run) == {last["id"]: "noise"}
    expect(review.locator("#end")).to_contain_text("The queue has ended. 23 have no label")
    click(review, "#remove")
    assert verdicts(run) == {}
    overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.id)"
    assert review.locator("html, #bar, #candidate, #verdicts, #tools, nav").evaluate_all(overflowing) == []


def test_the_pipelines_own_plot_is_shown_where_there_is_one(field, psrvote, tmp_path, page, start_review):
    (tmp_path / "beam").mkdir()
    shutil.copy(field / "candidates" / "a.pfd", tmp_path / "beam")
    Image.new("L", (123, 45)).save(tmp_path / "beam" / "a.pfd.png")
    psrvote("run", tmp_path / "beam", "--out", tmp_path / "run", "--images", "none")
    page.goto(start_review(tmp_path / "run")[1])
    click(page, "#own-plot")
    expect(page.locator("#full-plot[open] img")).to_have_js_property("naturalWidth", 123)


def test_the_page_notices_that_the_run_has_changed(review, run, psrvote, tmp_path):
    psrvote("run", "--out", run, "--model", shifted_model(tmp_path / "model", -999), "--images", "none")
    click(review, "#stale button")
    assert review.inner_text("#place") == "0 of 0"


def test_a_held_key_labels_only_one_candidate(review, run):
    for _ in range(4):
        review.keyboard.down("5")
    settle(review)
    assert list(verdicts(run).values()) == ["noise"]


def test_g_scrolls_to_the_members_row(review):
    review.set_viewport_size({"width": 1024, "height": 600})
    choose(review, search="everywhere")
    for _ in range(12):
        press(review, "g")
        expect(review.locator("#members [aria-current=true]")).to_be_in_viewport(ratio=0.9)
    choose(review, members="all")
    press(review, "g")
    assert review.get_attribute("#queue [aria-current=true]", "title") == review.get_attribute("#file", "title")


def test_a_pulsar_is_found_by_its_nickname_and_by_its_cluster(field, run, psrvote, tmp_path, page, serve):
    renamed = (field / "psrcat.db").read_text().replace("J<i>known", "J0835-4510").replace("Jweak", "J1748-2446A")
    (tmp_path / "real.db").write_text(renamed)
    psrvote("run", "--out", run, "--forget-catalogues", "--catalogue", tmp_path / "real.db")
    visit(page, serve().url)
    assert choose(page, search="Vela") == choose(page, search="the vela pulsar") == ["known.pfd"]
    assert choose(page, search="Ter 5") == choose(page, search="ngc 1") == ["weak.pfd"]
    assert choose(page, search="Ter 50") == []


def test_file_names_are_only_text(review):
    choose(review, search="onerror")
    assert review.inner_text("#file").startswith('<img src=x onerror="window.ran=1">')
    assert review.locator("main img").count() == 0


def test_labels_survive_a_crash_and_a_moved_survey_and_train_a_model(field, run, page, start_review, psrvote, tmp_path):
    process, address = start_review(run)
    assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
    visit(page, address)
    press(page, *"111113444")
    process.kill()
    press(page, "1")
    expect(page.locator("#cut-off")).to_be_visible()
    page.evaluate("localStorage.clear()")  # As in another browser.
    page.on("dialog", lambda dialog: dialog.accept())

    moved = shutil.copytree(field / "candidates", tmp_path / "moved")
    psrvote("run", moved, "--out", run, "--images", "none")
    page.goto(start_review(run)[1])
    expect(page.locator("#place")).to_have_text("10 of 10")
    press(page, "5")
    assert sorted(load_examples(run / "labels.csv").labels) == [False] * 4 + [True] * 5
    psrvote("train", run / "labels.csv", "--out", tmp_path / "model")
    assert (tmp_path / "model" / "model.json").exists()


@pytest.mark.parametrize("token", [None, "", "wrong", "é"])
def test_nothing_is_served_or_saved_without_the_token(server, run, token):
    root = server.url.partition("?")[0]
    body = json.dumps(
        {"edits": [{"id": server.session.sifting.array("id")[0], "author": "x", "verdict": "noise"}]}
    ).encode()
    headers = {} if token is None else {"X-Token": token}
    page = root if token is None else f"{root}?token={urllib.parse.quote(token)}"
    for request in (page, *(urllib.request.Request(f"{root}api/{to}", body, headers) for to in ("card", "exchange"))):
        with pytest.raises(HTTPError, match="403"):
            urllib.request.urlopen(request)
    assert not (run / "labels.csv").exists()


@pytest.mark.parametrize(
    "edit", [{"id": 0, "author": "a"}, {"id": "a", "author": "a", "verdict": "x"}, {"id": "a", "author": "\n"}, []]
)
def test_a_wrong_request_is_refused(server, run, edit):
    body = {"edits": [edit]}
    address = server.url.partition("?")[0] + "api/exchange"
    with pytest.raises(HTTPError, match="400"):
        urllib.request.urlopen(urllib.request.Request(address, json.dumps(body).encode(), {"X-Token": server.token}))
    assert not (run / "labels.csv").exists()
