"""Every link of the manual leads somewhere, and the wheel's description stands alone."""

import re
from importlib.metadata import metadata

import pytest

from support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "candle/README.md"]


def links(text):
    prose = re.sub(r"```.*?```|`[^`]*`", "", text, flags=re.DOTALL)
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if not link.startswith("https://")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in links(page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_description_has_no_relative_link_and_its_code_runs():
    description = metadata("gatherfuse").json["description"]
    assert links(description) == []
    _, own_op = re.findall(r"^```python\n(.*?)^```$", description, re.MULTILINE | re.DOTALL)
    names = {}
    exec(f"import gatherfuse, torch\n{own_op}", names)
    assert names["image"].grad.sum() == 3
