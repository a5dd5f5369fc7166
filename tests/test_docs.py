import re
import runpy
import subprocess
import sys

import pytest

from running import ROOT, psrvote

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert target.suffix != ".md" or anchor in anchors(target), f"{path}#{anchor}"


def test_the_references_are_what_make_docs_would_write():
    for page, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]():
        assert page.read_text() == text


def test_the_python_page_runs(survey, tmp_path):
    (tmp_path / "survey").symlink_to(survey)
    psrvote("run", tmp_path / "survey", "--out", tmp_path / "run", "--images", "none")
    (tmp_path / "psrcat.db").write_text("PSRJ J0100-0030\nRAJ 01:00:08\nDECJ -00:30:59\nP0 0.69\n")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    (tmp_path / "examples.py").write_text("\n".join(examples))
    printed = subprocess.check_output([sys.executable, "examples.py"], cwd=tmp_path, text=True)
    assert "Candidate(period_s=" in printed and "Rate(value=" in printed
