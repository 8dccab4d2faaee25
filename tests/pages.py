"""Reading report.html, with and without a browser."""

import base64
import contextlib
import itertools
import os
from html.parser import HTMLParser
from unittest import mock
from xml.etree import ElementTree

import pytest
from matplotlib.text import Text

from hbiqtl.report.figures import style
from tests.support import program


class Page(HTMLParser):
    """The tags, the visible text, each table's rows, and each figure's texts by its description."""

    def __init__(self, folder):
        super().__init__()
        self.source = (folder / "report.html").read_text(encoding="utf-8")
        self.tags, self.tables, self.figures, self._pieces = [], [], [], []
        self._hidden = self._in_cell = False
        self.feed(self.source)
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.tags.append((tag, attributes))
        self._hidden = tag in ("script", "style")
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
            self._in_cell = True
        elif tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(attributes["src"].partition(",")[2]))
            texts = ["".join(one.itertext()) for one in svg.iterfind(".//{*}text")]
            self.figures.append((attributes["alt"], texts))

    def handle_endtag(self, tag):
        self._hidden = False
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if not self._hidden:
            self._pieces.append(data)
        if self._in_cell:
            self.tables[-1][-1][-1] += data

    def table(self, *headings):
        """The rows, as dicts, of the first table that has these headings."""
        header, *rows = next(rows for rows in self.tables if set(headings) <= set(rows[0]))
        return [dict(zip(header, row, strict=True)) for row in rows]

    def drawn(self, start):
        """The texts of each figure whose description starts so."""
        return [texts for description, texts in self.figures if description.startswith(start)]


@contextlib.contextmanager
def chromium(profile):
    """Selenium is given both programs, so it never looks for a driver to download."""
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1100,900"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    for flag in [*flags.split(), f"user-data-dir={profile}"]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


def hidden_texts(draw):
    """The texts of a figure that run off its page or into another."""
    boxes, original = {}, Text.draw

    def record(text, renderer):
        original(text, renderer)
        if text.get_visible() and text.get_text():
            boxes[text] = text.get_window_extent(renderer), text.get_figure().bbox.padded(1)

    # The widest of the fonts, and the only one that every machine has.
    fonts = mock.patch.dict(style._RC, {"font.sans-serif": ["DejaVu Sans"]})
    with mock.patch.object(Text, "draw", record), fonts:
        style.render(draw, "png", 72)
    assert boxes
    cut = [
        t
        for t, (box, page) in boxes.items()
        if not all(page.contains(*p) for p in (box.min, box.max))
    ]
    upright = [(t, box.padded(-1)) for t, (box, _) in boxes.items() if t.get_rotation() % 90 == 0]
    return cut + [
        t for (_, one), (t, other) in itertools.combinations(upright, 2) if one.overlaps(other)
    ]
