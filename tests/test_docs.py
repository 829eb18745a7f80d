"""Follows the README and the docs, page by page, as a reader would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.c import require_programs

ROOT = Path(__file__).parents[1]
README, GUIDES = ROOT / "README.md", sorted(ROOT.glob("docs/*.md"))
PAGES = [*ROOT.glob("[CR]*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
# Code, and perhaps the output that the page shows for it.
BLOCK = re.compile(r"^```(sh|python|c)\n(.*?)^```\n(?:\n```text\n([^\n]*))?", re.M | re.S)
# CI installs the project and runs the tests itself, and benchmarks are no tests.
NOT_RUN = re.compile(r"pip install [^&\n]*(&&)?|pytest .*|python -m benchmarks.*")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def without_figures(text):
    """The last digits, and with them a search's choices, differ between processors."""
    return re.sub(r"\d[\d,.]*", "0", text)


@pytest.mark.parametrize("page", [x for x in PAGES if BLOCK.search(x.read_text())], ids=name_of)
def test_the_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "samples", tmp_path / "samples")
    require_programs(*re.findall(r"^(cmake|cc) ", page.read_text(), re.M))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, code, first_line in BLOCK.findall(page.read_text()):
        if language == "c":
            (tmp_path / "main.c").write_text(code)
            continue
        script = NOT_RUN.sub("", code)
        command = ["bash", "-ec", script] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        if "no Vulkan driver" in done.stderr and "CI" not in os.environ:
            pytest.skip("this page needs a Vulkan driver")
        assert done.returncode == 0, code + done.stdout + done.stderr
        assert without_figures(first_line) in without_figures(done.stdout + done.stderr), code


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (linked := page.parent / (target or page.name)).exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    assert page == README or f"({name_of(page)})" in README.read_text()


def test_the_manual_stays_short():
    assert len(README.read_text().split()) < 700
    assert sum(len(page.read_text().split()) for page in GUIDES) < 7500


def test_every_code_in_the_source_is_listed():
    source = "".join(path.read_text() for path in ROOT.glob("tosa_tools/**/*.py"))
    codes = set(re.findall(r'(?:Diagnostic\(\s*|\bcode = )"([a-z0-9-]+)"', source)) - {"error"}
    listed = re.findall(r"`([^`]+)`", (ROOT / "docs/reference/codes.md").read_text())
    assert len(codes) > 20 and codes <= set(listed)
