"""The manual's lists of layouts against the tables that the readers use."""

import re

from hbiqtl.inputs.matrix import MEASURES
from hbiqtl.inputs.positions import LAYOUTS
from hbiqtl.inputs.probe_mask import MASK_COLUMNS
from hbiqtl.inputs.proportions import FIT_STATISTICS
from hbiqtl.inputs.sample_ids import ARRAY_COLUMNS
from tests.inputs.manual import DOCS

MANUAL = (DOCS / "inputs.md").read_text() + (DOCS / "covariates.md").read_text()


def between(start, end):
    return MANUAL.partition(start)[2].partition(end)[0]


def rows(header):
    return [line.strip("| ").split(" | ") for line in between(header, "\n\n").splitlines()[2:]]


def quoted(text):
    return re.findall("`(.*?)`", text)


def test_layouts_of_positions():
    bases = {"0": 0, "1": 1, "either": None}
    listed = [(row[0], quoted(row[1].lower()), bases[row[2]]) for row in rows("| Position under")]
    assert listed == [(name, layout.pos, layout.first_base) for name, layout in LAYOUTS.items()]


def test_measures():
    listed = {row[0]: quoted(row[1]) for row in rows("| Measure |")}
    assert list(listed) == list(MEASURES)
    for measure, headings in listed.items():
        assert all(re.fullmatch(MEASURES[measure], name[4:].lower()) for name in headings)


def test_headings_with_a_meaning():
    assert quoted(between("(or 1) under the", "With flags")) == list(MASK_COLUMNS)
    assert quoted(between("| Text columns;", "|")) == list(FIT_STATISTICS)
    assert quoted(between("or a sample sheet with", "|")) == [n for ns in ARRAY_COLUMNS for n in ns]
