import re
import shlex
import subprocess
import sys

import click
import pytest

from hbiqtl import __version__
from hbiqtl.cli import cli
from hbiqtl.stages import COMMANDS
from tests.support import hbiqtl, refusal

FIT = ["fit", "--genotypes", "g.vcf", "--methylation", "m.tsv", "--proportions", "p", "--out", "o"]
EXPORT = ["export", "run", "--out", "out.tsv"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_the_command_accepts(name):
    assert re.search(rf"Example:\n +hbiqtl {name} ", hbiqtl(name, "--help"))
    settings = COMMANDS[name]
    examples = settings.help()[1].replace("\\\n", "")
    command = cli.get_command(click.Context(cli), name)
    for line in examples.strip().splitlines():
        assert settings(**command.make_context(name, shlex.split(line)[2:]).params)


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from hbiqtl.cli import cli; from hbiqtl.stages import COMMANDS\n"
        "for words in [[], *([name] for name in COMMANDS)]:\n"
        "    cli([*words, '--help'], standalone_mode=False)\n"
        "print(sorted({'numpy', 'numba', 'pyarrow', 'pandas', 'rich'} & sys.modules.keys()))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.count("Usage:") == len(COMMANDS) + 1
    assert printed.endswith("\n[]\n")


def test_version():
    assert __version__ in hbiqtl("--version")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["select_models"], "Did you mean 'select-models'?"),
        (FIT, "g.vcf: no such file|p: no such file"),
        ([*FIT, "--methylation", "other.tsv"], "given more than once"),
        ([*FIT, "--maf", "nan"], "--maf is nan"),
        ([*FIT, "--shard", "0/3"], "I from 1 to N"),
        ([*FIT, "--memory", "lots"], "such as 800M or 4G"),
        ([*FIT, "--merge-types", "Gran"], "is not NEW=A"),
        ([*EXPORT, "--format=tsv", "--flank=5"], "--flank belongs to --format locus"),
        ([*EXPORT, "--format=tsv", "--region=1:9-2"], "give a contig, or a range"),
        (["plot", "run", "--figure=locus", "--signal=2", "--out=a.png"], "--signal needs --cpg"),
        (["call", "nowhere"], "nowhere: no run.json"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert re.search(message, refusal(*arguments).splitlines()[-1])
    assert not list(tmp_path.iterdir())
