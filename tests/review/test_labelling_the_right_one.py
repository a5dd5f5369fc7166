"""What a person types is never lost, and goes only to the candidate that they saw, whatever the server does."""

import signal
import socket
import threading
import time
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from psrvote.labelled.label_file import LabelFile
from psrvote.labelled.labels import Opinion
from reviewing import choose, click, press, settle, shown, verdicts, visit
from running import shifted_model, wait_until


@pytest.fixture
def gate(server, monkeypatch):
    """While it is cleared, the server answers nothing."""
    is_open, answer = threading.Event(), server.answer
    monkeypatch.setattr(server, "answer", lambda *request: is_open.wait() and answer(*request))
    is_open.set()
    yield is_open
    is_open.set()


@pytest.fixture(params=["alone", "in a team"])
def slow(request, server, serve, review, monkeypatch):
    """The page, with 300 ms before every answer. In a team, it has to ask which candidate is free."""
    if request.param == "in a team":
        visit(review.context.new_page(), serve("bob").url)
        expect(review.locator("#queue")).to_contain_text("with bob")
    answer = server.answer
    monkeypatch.setattr(server, "answer", lambda *request: time.sleep(0.3) or answer(*request))
    return review


@pytest.fixture
def said(run, read_csv):
    return lambda: {row["id"]: (row["verdict"], row["comment"]) for row in read_csv(run / "labels.csv")}


def at_once(page, *keys):
    for key in keys:
        page.keyboard.press(key)


@pytest.mark.parametrize("typed", ["a.pfd", ""])
def test_a_click_just_after_editing_the_search(review, run, typed):
    choose(review, search="weak")
    looked_at = shown(review)
    review.fill("[name=search]", typed)
    review.click("#verdicts .noise", delay=300)
    settle(review)
    assert verdicts(run) == {looked_at: "noise"}


def test_a_double_click_labels_one_candidate(review, run):
    looked_at = shown(review)
    review.dblclick("#verdicts .noise", delay=30)
    settle(review)
    assert verdicts(run) == {looked_at: "noise"}


def test_quick_clicks_all_count_however_slow_the_server(review, gate, run):
    review.wait_for_load_state("networkidle")
    gate.clear()
    for button, clicks, pause_s in ("#verdicts .noise", 4, 0.3), ("#undo", 2, 0), ("#next", 3, 0):
        review.hover(button)
        for count in range(1, clicks + 1):  # A browser counts the clicks that follow within half a second.
            review.mouse.down(click_count=count)
            review.mouse.up(click_count=count)
            review.wait_for_timeout(1000 * pause_s)
    gate.set()
    settle(review)
    assert list(verdicts(run)) == review.evaluate("state.queue")[:2] and review.inner_text("#place") == "6 of 10"


def test_keys_behind_the_help(review, run):
    press(review, "?", "5")
    assert verdicts(run) == {} and not review.is_visible("#help")


def test_no_label_is_taken_while_the_next_candidate_is_awaited_and_the_page_says_so(gate, review, run):
    gate.clear()
    at_once(review, "PageDown", "5", "5")
    expect(review.locator("#waiting")).to_be_visible()
    expect(review.locator("#saved")).to_contain_text("not taken")
    gate.set()
    settle(review)
    assert verdicts(run) == {} and review.is_hidden("#waiting")


def test_a_comment_on_a_labelled_candidate_outlasts_a_click_on_a_verdict(slow, said):
    first = shown(slow)
    press(slow, "1", "Home", "n", *"faint")
    click(slow, "#verdicts .unsure")
    assert said() == {first: ("unsure", "faint")}


def test_a_comment_goes_whole_to_the_candidate_on_which_it_was_begun(slow, said):
    at_once(slow, "1", "n")
    begun_on = shown(slow)
    slow.keyboard.type("broad pulse", delay=100)
    assert shown(slow) == begun_on
    press(slow, "Enter")
    assert {id_: comment for id_, (_, comment) in said().items() if comment} == {begun_on: "broad pulse"}


@pytest.mark.parametrize("ending", [["Enter"], []])
def test_a_comment_with_no_label_outlasts_a_reload_and_is_no_label(review, said, ending):
    first = shown(review)
    press(review, "n", *"ask Bob", *ending)
    review.reload()
    settle(review)
    assert said() == {first: ("", "ask Bob")} and review.input_value("#comment") == "ask Bob"
    assert review.inner_text("#labelled") == "0 labelled" and len(choose(review, verdict="none")) == 10
    press(review, "n", "Control+a", "Delete", "Enter")
    assert said() == {}


def test_anyones_comment_with_no_verdict_is_shown_and_an_unseen_one_is_not_replaced(review, run, read_csv):
    press(review, "n", *"mine")
    for author in "ann", "bob":
        LabelFile(run).set(shown(review), "", author, Opinion("", author, comment=f"typed by {author}"))
    expect(review.locator("#opinions")).to_contain_text("typed by bob")
    press(review, "Enter")
    assert [row["comment"] for row in read_csv(run / "labels.csv")] == ["typed by ann | mine", "typed by bob"]


def test_a_plot_that_comes_late_does_not_cover_the_next_candidate(gate, review, run):
    review.wait_for_load_state("networkidle")
    gate.clear()
    at_once(review, "f", "j")
    expect(review.locator("#place")).to_have_text("2 of 10")
    gate.set()
    settle(review)
    assert review.is_hidden("#full-plot")


def test_labels_that_cannot_be_saved_are_named_until_they_have_been(review, run):
    (run / "labels.csv").mkdir()
    press(review, "1", "5")
    expect(review.locator("#unsaved")).to_contain_text("as pulsar")
    expect(review.locator("#unsaved")).to_contain_text("Is a directory")
    (run / "labels.csv").rmdir()
    expect(review.locator("#unsaved")).to_be_hidden()
    assert verdicts(run) == dict(zip(review.evaluate("state.queue"), ["pulsar", "noise"], strict=False))


def test_a_save_that_succeeds_late_says_so_and_is_what_undo_removes(page, run, start_review):
    process, address = start_review(run)
    first = shown(visit(page, address))
    press(page, "5")
    process.send_signal(signal.SIGSTOP)
    at_once(page, "1")
    expect(page.locator("#cut-off")).to_be_visible()
    expect(page.locator("#unsaved")).to_contain_text("as pulsar")
    process.send_signal(signal.SIGCONT)
    expect(page.locator("#saved")).to_contain_text("Saved")
    assert page.locator("#notices p:visible").count() == 0 and len(verdicts(run)) == 2
    press(page, "u")
    assert verdicts(run) == {first: "noise"}


@pytest.mark.parametrize("way", ["opened in a new tab", "pasted", "pasted, on another port"])
def test_unsaved_labels_and_comments_outlast_a_restart(page, run, start_review, said, way):
    process, address = start_review(run)
    first, second = visit(page, address).evaluate("state.queue")[:2]
    page.wait_for_load_state("networkidle")
    process.kill()
    process.wait()
    press(page, "1", "n", *"#1 & 50%", "Enter", "5", "4", "u")
    expect(page.locator("#unsaved")).to_be_visible()
    with socket.socket() as usual:
        if way.endswith("port"):
            usual.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            usual.bind(("127.0.0.1", urlsplit(address).port))
            usual.listen()
        address = start_review(run)[1]
    if way.startswith("pasted"):
        page.fill("#address", f"Open {address}")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        settle(page)
    else:
        visit(page.context.new_page(), address)
    expect(page.locator("#unsaved")).to_be_hidden()
    assert said() == {first: ("pulsar", ""), second: ("noise", "#1 & 50%")}
    assert page.evaluate("localStorage.length") == 0 and "unsaved" not in page.url


def test_unsaved_labels_outlast_a_pasted_address_that_is_cut_short(page, run, start_review):
    process, address = start_review(run)
    first = shown(visit(page, address))
    process.kill()
    process.wait()
    press(page, "1")
    address = start_review(run)[1]
    page.fill("#address", address[:-1])
    with page.expect_response(lambda response: response.status == 403 and response.request.is_navigation_request()):
        page.keyboard.press("Enter")
    visit(page.context.new_page(), address)
    assert verdicts(run) == {first: "pulsar"}


def test_a_label_that_waited_is_saved_though_its_candidate_has_lost_its_votes(page, run, serve, psrvote, tmp_path):
    choose(visit(page, serve().url), search="a.pfd")
    first = shown(page)
    page.route(f"{page.url.partition('?')[0]}api/*", lambda route: route.abort())
    press(page, "1")
    psrvote("run", "--out", run, "--model", shifted_model(tmp_path / "model", -999), "--images", "none")
    page.fill("#address", serve().url)
    page.keyboard.press("Enter")
    assert wait_until(lambda: page.wait_for_timeout(50) or verdicts(run), 20) == {first: "pulsar"}
