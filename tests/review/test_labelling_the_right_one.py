"""A label goes only to the candidate that the person was looking at, whatever the server does."""

import signal
import threading

import pytest
from playwright.sync_api import expect

from reviewing import choose, click, press, shown, verdicts


@pytest.fixture
def gate(server, monkeypatch):
    """While it is cleared, the server answers nothing."""
    is_open, answer = threading.Event(), server.answer
    monkeypatch.setattr(server, "answer", lambda *request: is_open.wait() and answer(*request))
    is_open.set()
    yield is_open
    is_open.set()


@pytest.mark.parametrize("typed", ["a.pfd", ""])
def test_a_click_just_after_editing_the_search(review, run, typed):
    choose(review, search="weak")
    looked_at = shown(review)
    review.fill("[name=search]", typed)
    review.click("#verdicts .noise", delay=300)
    review.evaluate("actions")
    assert verdicts(run) == {looked_at: "noise"}


def test_a_double_click(review, run):
    looked_at = shown(review)
    review.dblclick("#verdicts .noise", delay=100)
    review.evaluate("actions")
    assert verdicts(run) == {looked_at: "noise"}


def test_keys_behind_the_help(review, run):
    press(review, "?", "5")
    assert verdicts(run) == {} and not review.is_visible("#help")


@pytest.mark.parametrize(("first", "saved"), [("1", ["pulsar"]), ("f", []), ("PageDown", [])])
def test_keys_while_the_server_is_slow_are_not_taken_and_the_page_says_so(gate, review, run, first, saved):
    looked_at = shown(review)
    gate.clear()
    for key in first, "5", "5":
        review.keyboard.press(key)
    expect(review.locator("#waiting")).to_be_visible(timeout=2000)
    gate.set()
    review.evaluate("actions")
    assert verdicts(run) == dict(zip([looked_at], saved, strict=False))
    expect(review.locator("#waiting")).to_be_hidden()


def test_not_saved_stays_for_as_long_as_it_is_true(review, run):
    looked_at = shown(review)
    (run / "labels.csv").mkdir()
    press(review, "1")
    (run / "labels.csv").rmdir()
    press(review, "j", "5")
    expect(review.locator("#unsaved")).to_contain_text("as pulsar")
    click(review, "#unsaved button")
    expect(review.locator("#unsaved")).to_be_hidden()
    assert verdicts(run)[looked_at] == "pulsar" and len(verdicts(run)) == 2


def test_a_hung_server_is_told_of_in_seconds_and_a_label_that_arrives_late_is_noticed(page, run, start_review):
    process, address = start_review(run)
    page.goto(address)
    page.evaluate("actions")
    looked_at = shown(page)
    process.send_signal(signal.SIGSTOP)
    for key in "155":
        page.keyboard.press(key)
    expect(page.locator("#unsaved")).to_contain_text("as pulsar", timeout=10_000)
    process.send_signal(signal.SIGCONT)
    expect(page.locator("#unsaved")).to_be_hidden(timeout=20_000)
    assert verdicts(run) == {looked_at: "pulsar"}
