"""The manual's tables, to hold against the code's."""

from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def manual_table(page, start):
    """The rows, without backquotes, of the table whose header begins with `start`."""
    text = (DOCS / page).read_text()
    lines = text[text.index(f"\n{start}") :].split("\n\n")[0].strip().splitlines()[2:]
    return [[cell.strip() for cell in line.replace("`", "").split("|")[1:-1]] for line in lines]
