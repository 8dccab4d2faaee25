"""The docs against the product."""

import re
import shlex
from pathlib import Path

import pytest

from hbiqtl.stages import COMMANDS
from hbiqtl.store import schemas, signals
from tests.support import hbiqtl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_walk_through_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/walkthrough.md").read_text()
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
            assert "CD4T+CD8T\n" in capsys.readouterr().out
            continue
        for line in block.replace("\\\n", "").splitlines():
            hbiqtl(*shlex.split(line)[1:])
    assert (tmp_path / "run/report.html").stat().st_size > 100_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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


def test_every_column_of_a_run_is_described():
    text, types = (ROOT / "docs/outputs.md").read_text(), ["<T>"]
    tables = [schemas.CPGS, schemas.PUBLISHED, schemas.HISTOGRAM, schemas.SAMPLE_SCORES]
    tables += [schemas.pairs(types), schemas.meqtls(types), schemas.cpg_stats(types)]
    names = {name for table in [*tables, schemas.evidence(types, True)] for name in table.names}
    assert [name for name in names - {"cov_0_0"} if f"`{name}`" not in text] == []


def test_every_column_of_the_signals_is_described():
    text = (ROOT / "docs/finemap.md").read_text()
    tables = [signals.signals(["<T>"]), signals.signal_nodes(["<node>"]), signals.CPG_SIGNALS]
    names = {name for table in [*tables, signals.SIGNAL_VARIANTS] for name in table.names}
    assert [
        name for name in names - dict(schemas.PAIR_IDENTITY).keys() if f"`{name}`" not in text
    ] == []
