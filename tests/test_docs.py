"""The docs against the product."""

import re
import shlex
from pathlib import Path

import pytest

from hbiqtl.stages import COMMANDS
from hbiqtl.store import downstream, markers, schemas, signals, trans
from tests.support import hbiqtl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_walk_through_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/walkthrough.md").read_text()
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
            assert re.search(r"Neu\+Mono +Neu\+Mono +\d\d\n", capsys.readouterr().out)
            continue
        for line in block.replace("\\\n", "").splitlines():
            hbiqtl(*shlex.split(line)[1:])
    assert (tmp_path / "run/report.html").stat().st_size > 100_000


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], target


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_use_real_options(page):
    text = page.read_text().replace("\\\n", "")
    for command, rest in re.findall(rf"hbiqtl ({'|'.join(COMMANDS)}) ([^`#|\n]*)", text):
        known = {spec.option for spec in COMMANDS[command].specs()} | {"--help"}
        used = {option.replace("--no-", "--") for option in re.findall(r"--[\w-]+", rest)}
        assert used <= known, command


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


TYPES = ["<T>"]
TABLES = {
    "outputs.md": [
        *(schemas.CPGS, schemas.BULK, schemas.HISTOGRAM, schemas.DROPPED_VARIANTS),
        *(schemas.GENES, schemas.CPG_ANNOTATIONS, schemas.cpg_stats(TYPES)),
        *(schemas.pairs(TYPES), schemas.meqtls(TYPES), schemas.evidence(TYPES, True)),
        *(signals.signals(TYPES), signals.signal_nodes(["<node>"]), signals.CPG_SIGNALS),
        *(signals.CREDIBLE_SETS, signals.SIGNAL_VARIANTS, signals.SIGNAL_LD),
    ],
    "checks.md": [schemas.SAMPLE_SCORES],
    "trans.md": [trans.trans(TYPES), trans.hotspots(TYPES)],
    "coloc.md": [downstream.COLOC, downstream.COLOC_ENRICHMENT],
    "replicate.md": [downstream.SIGNAL_REPLICATION, downstream.SIGNAL_REPLICATION_PAIRS],
    "enrich.md published.md": [
        downstream.annotation_enrichment(["cell_type"], True),
        downstream.gene_set_enrichment(["group", "model"], True),
    ],
    "published.md coloc.md": [
        *(schemas.PUBLISHED, downstream.CLUMPS, downstream.CLUMP_MEMBERS),
        *(downstream.CLUMP_COLOC, downstream.CLUMP_COLOC_ENRICHMENT),
    ],
    "markers.md": [
        *(markers.cpgs_schema(["<model>"]), markers.means_schema(TYPES), markers.MARKERS),
        *(markers.EFFECTS, markers.SEX_EFFECTS, markers.PANELS, markers.VALIDATION),
        *(markers.FEATURES, markers.GENES),
    ],
}


@pytest.mark.parametrize("pages", TABLES)
def test_every_column_is_described(pages):
    """Those that several tables share are described once, in outputs.md."""
    text = "".join((ROOT / "docs" / page).read_text() for page in pages.split())
    names = {name for table in TABLES[pages] for name in table.names} - {"cov_0_0"}
    if pages != "outputs.md":
        names -= set(schemas.meqtls(TYPES).names)
    assert [name for name in names if f"`{name}`" not in text] == []
