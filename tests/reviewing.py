"""Helpers for the tests of the review page."""

from pathlib import Path

from psrvote.labelled.label_file import LabelFile, latest_opinions
from psrvote.labelled.labels import verdict_of


def settle(page):
    """Wait until the page has done, or failed at, all that it was asked."""
    page.wait_for_selector("main[aria-busy=false]")


def visit(page, address):
    page.goto(address)
    settle(page)
    return page


def press(page, *keys):
    """As a person does, who looks at each candidate first."""
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def click(page, selector):
    page.click(selector)
    settle(page)


def choose(page, **filters):
    """Returns the names in the queue."""
    for name, value in filters.items():
        field = page.locator(f"[name={name}]")
        field.select_option(value) if field.evaluate("field => field.options") else (field.fill(value), field.blur())
    settle(page)
    return [Path(row.get_attribute("title")).name for row in page.locator("#queue tr").all()]


def shown(page):
    return page.evaluate("state.card.id")


def opinions(run):
    """By id or path, each author's verdict."""
    labels = LabelFile(run)
    labels.refresh()
    keys = labels.keys()
    return {key: latest for key in keys if (latest := latest_opinions(labels.labels_of([key])))}


def verdicts(run):
    """By id."""
    return {key: verdict_of(said) for key, said in opinions(run).items()}
