"""The examples in the README and the docs run, in order, page by page."""

import re
import shlex
from pathlib import Path

import pytest
from test_files import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {}
    for language, code in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", text):
        if language == "python":
            exec(code, names)
        elif code.startswith("opebounds "):
            run(*shlex.split(code.replace("\\\n", " "))[1:])
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), target
