"""Helpers for the tests of the review page."""

from pathlib import Path

from psrvote.labelled.label_file import LabelFile, latest_opinions
from psrvote.labelled.labels import verdict_of


def press(page, *keys):
    """As a person does, who looks at each candidate first."""
    for key in keys:
        page.keyboard.press(key)
        page.evaluate("actions")


def click(page, selector):
    page.click(selector)
    page.evaluate("actions")


def choose(page, **filters):
    """Returns the names in the queue."""
    for name, value in filters.items():
        field = page.locator(f"[name={name}]")
        field.select_option(value) if field.evaluate("field => field.options") else (field.fill(value), field.blur())
    page.evaluate("actions")
    return [Path(row.get_attribute("title")).name for row in page.locator("#queue tr").all()]


def shown(page):
    return page.evaluate("shown.id")


def opinions(run):
    """By id or path, each author's verdict."""
    labels = LabelFile(run)
    labels.refresh()
    keys = labels.keys()
    return {key: latest for key in keys if (latest := latest_opinions(labels.labels_of([key])))}


def verdicts(run):
    """By id."""
    return {key: verdict_of(said) for key, said in opinions(run).items()}
