"""The manual's pages, and the code blocks in them."""

import re
from pathlib import Path

from helpers import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(kind: str, *pages: Path) -> list[str]:
    return [block for page in pages or PAGES for block in re.findall(rf"```{kind}\n(.*?)```", page.read_text(), re.S)]
