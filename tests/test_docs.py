"""The manual's commands work, its links lead somewhere, and its settings page is current."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from helpers import ROOT, run_inline
from manual import PAGES, blocks
from mmtlab.cli import app
from mmtlab.job.load import load_jobs


def test_the_runnable_examples(small, monkeypatch):
    monkeypatch.chdir(small.parent)
    run = run_inline(small)["runs"][0]
    shutil.copytree(run["model"], "model")
    rows = [line.split("\t") for line in Path("test.tsv").read_text().splitlines()[1:]]
    for name, lines in zip(("sentences.txt", "reference.de", "images.txt"), zip(*rows, strict=True), strict=True):
        Path(name).write_text("\n".join(f"images/{line}" if name == "images.txt" else line for line in lines))
    shutil.copy(run["translations"]["mine"], "output.de")
    small.write_text(small.read_text() + "tracking: {enabled: false}\n")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for block in blocks("sh"):
        done = subprocess.run(["bash", "-e", "-c", block], env=env, capture_output=True, text=True)
        assert done.returncode == 0 and done.stdout, block + done.stderr
    for block in blocks("python"):
        exec(block)


def test_the_other_commands_parse():
    commands = typer.main.get_command(app).commands
    lines = [line for block in blocks("console") for line in block.replace("\\\n", " ").splitlines()]
    shown = [shlex.split(match[1], comments=True) for line in lines if (match := re.search(r"\bmmtlab (.*)", line))]
    assert len(shown) > 5
    for name, *arguments in shown:
        commands[name].make_context(name, list(arguments))
        if name in ("run", "check", "sweep") and arguments[0].startswith("jobs/"):
            assert load_jobs(ROOT / arguments[0], [argument for argument in arguments if "=" in argument])


@pytest.mark.parametrize("page", ["jobs", "data"])
def test_the_example_jobs_load(tmp_path, page):
    (tmp_path / "job.yaml").write_text(blocks("yaml", ROOT / f"docs/{page}.md")[0])
    assert load_jobs(tmp_path / "job.yaml")


def test_links():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []


def test_the_settings_page_is_current():
    assert runpy.run_path(str(ROOT / "docs/write_settings.py"))["page"]() == (ROOT / "docs/settings.md").read_text()
