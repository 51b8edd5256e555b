"""docs/tutorial.md runs, and says what is so."""

import re

from support import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)


def test_it_shows_the_examples_text():
    [shown] = blocks("text")
    assert (ROOT / "examples/roi_align_3d.gf").read_text().endswith(shown)


def test_its_code_passes_its_checks_and_prints_what_it_shows(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("\n".join(blocks("python")), {})
    printed = capsys.readouterr().out
    assert [shown in printed for shown in blocks("output")] == [True, True], printed
    assert "reference:" in printed
