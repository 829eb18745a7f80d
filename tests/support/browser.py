"""Opens a page in headless Chromium."""

import json
import os
import shutil
import subprocess
import tempfile
from html import unescape
from pathlib import Path

import pytest

QUIET = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
# The page allows no script but its own, so the probe runs in a frame around it.
FRAME = """<!doctype html><meta charset="utf-8"><pre></pre><script>
function probe(page) {{ {} }}
function loaded(frame) {{
  document.querySelector("pre").textContent = JSON.stringify(probe(frame.contentDocument));
}}
</script><iframe src="page.html" width="1200" onload="loaded(this)"></iframe>"""


def evaluate(html, script):
    """What the JavaScript returns, with the loaded document as `page`."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        Path(work, "page.html").write_text(html, "utf-8")
        (frame := Path(work, "frame.html")).write_text(FRAME.format(script), "utf-8")
        flags = [f"--user-data-dir={work}/profile", "--allow-file-access-from-files", "--dump-dom"]
        words = [program, *QUIET, *as_root, *flags, frame.as_uri()]
        done = subprocess.run(words, capture_output=True, encoding="utf-8", timeout=120)
    answer = done.stdout.partition("<pre>")[2].partition("</pre>")[0]
    assert answer, done.stderr
    return json.loads(unescape(answer))
