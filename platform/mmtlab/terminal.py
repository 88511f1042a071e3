"""Tables as plain text."""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def text_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Cells stay text: nothing in them is read as markup, and no line is wrapped."""
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        drawn.add_column(Text(name))
    for row in rows:
        drawn.add_row(*map(Text, row))
    out = io.StringIO()
    Console(file=out, width=1000, color_system=None).print(drawn)
    return "\n".join([title, *(line.rstrip() for line in out.getvalue().splitlines()), "", ""])
