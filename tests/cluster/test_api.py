import inspect
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hbiqtl
from hbiqtl import pipeline
from hbiqtl.settings.pipeline import Run
from hbiqtl.stages import COMMANDS
from hbiqtl.store.folder import Folder
from hbiqtl.store.run import RunFolder

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(cohort, tmp_path):
    return shutil.copytree(cohort.whole, tmp_path / "run")


def python(*arguments, folder=None):
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=True
    )


def test_the_manuals_examples_run_under_spawn_and_print_only_what_they_say(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pipeline.md").read_text(), re.DOTALL)
    spawn = "import multiprocessing\nmultiprocessing.set_start_method('spawn')\n"
    (tmp_path / "script.py").write_text(spawn + "".join(blocks))
    done = python("script.py", folder=tmp_path)
    count, tables, error = done.stdout.splitlines()
    assert int(count.split()[0]) > 10 and "'meqtls'" in tables and "--fdr was 0.05" in error
    assert done.stderr == ""


def test_the_import_is_light_and_warns_nobody_and_subpackages_hide_no_function():
    script = (
        "import sys, logging, hbiqtl\n"
        "print(sorted({'numpy', 'pyarrow', 'click', 'filelock'} & sys.modules.keys()))\n"
        "import hbiqtl.priors.folder, hbiqtl.report.figures\n"
        "logging.getLogger('hbiqtl.stages').warning('unseen')\n"
        "print(callable(hbiqtl.priors), callable(hbiqtl.report))"
    )
    done = python("-c", script)
    assert (done.stdout, done.stderr) == ("[]\nTrue True\n", "")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_is_a_function_with_its_options(command):
    function = getattr(hbiqtl, command.replace("-", "_"))
    names = {spec.name for spec in COMMANDS[command].specs()}
    assert inspect.signature(function).parameters.keys() == names
    assert names <= set(function.__doc__.splitlines())
    assert pickle.loads(pickle.dumps(function)) is function


def test_values_as_python_has_them(cohort, tmp_path):
    ids = hbiqtl.open_run(cohort.whole).table("meqtls", "cpg_id")["cpg_id"].drop_duplicates()[:2]
    hbiqtl.fit(
        genotypes=cohort.data.glob("genotypes.vcf.gz"),
        methylation=str(cohort.data / "methylation.tsv"),
        proportions=cohort.data / "proportions.tsv",
        priors=None,
        out=tmp_path / "run",
        cpg=ids,
        keep=np.float64(1e-4),
        window=1e5,
        jobs=np.int64(1),
        overwrite=np.True_,
    )
    stored = RunFolder(tmp_path / "run").scan["settings"]
    assert (stored["cpg"], stored["keep"], stored["window"]) == (list(ids), "0.0001", 100_000)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda run: hbiqtl.call(run, fdrr=0.1), "Did you mean 'fdr'?"),
        (lambda run: hbiqtl.call(), "'run'"),
        (lambda run: hbiqtl.call(None), "takes a path"),
        (lambda run: hbiqtl.call(run, 0.1), "too many"),
        (lambda run: hbiqtl.call(run, fdr="0.1"), "takes a number"),
        (lambda run: hbiqtl.call(run, fdr=np.nan), "--fdr is nan"),
        (lambda run: hbiqtl.coloc(run, gwas="ldl.tsv"), "dict"),
        (lambda run: hbiqtl.export(run, format="xls", out="x"), "choose from"),
        (lambda run: hbiqtl.run(run), "Is a directory"),
        (lambda run: hbiqtl.open_run(run / "pairs"), "is not a folder from"),
        (lambda run: hbiqtl.open_run(run).table("meqtl"), "Did you mean 'meqtls'?"),
        (lambda run: hbiqtl.open_run(run).table("meqtls", ["p"]), "no column 'p'"),
    ],
)
def test_every_mistake_is_an_input_error(cohort, attempt, message):
    with pytest.raises(hbiqtl.InputError, match=re.escape(message)):
        attempt(cohort.whole)


@pytest.mark.parametrize(("folder", "name"), [("run", "cpg_stats"), ("markers", "markers")])
def test_every_table_of_a_released_folder_opens(folder, name):
    path = ROOT / "tests/data/format1" / folder
    opened = hbiqtl.open_run(path)
    rows = {table: len(opened.table(table)) for table in opened.tables}
    assert sum(rows.values()) == sum(len(pd.read_parquet(p)) for p in path.rglob("*.parquet"))
    assert rows[name] and name in repr(opened)


def test_a_study_is_silent_as_a_function_and_prints_as_released(run, tmp_path, capsys):
    (config := tmp_path / "study.toml").write_text('run = "run"\n[export]\nformat="tsv"\nout="m"')
    result = hbiqtl.run(config)
    assert repr(result).startswith("[export]\nWrote") and capsys.readouterr().out == ""
    (tmp_path / "m").unlink()
    pipeline.run(Run(config=config, jobs=8))
    assert capsys.readouterr().out.startswith("[export]\nWrote")


def test_a_file_is_repeated_freely_but_changed_only_with_overwrite(run, tmp_path):
    export = {"format": "tsv", "out": tmp_path / "m.tsv"}
    hbiqtl.export(run, **export)
    hbiqtl.clump(run, jobs=1)
    hbiqtl.export(run, **export)
    with pytest.raises(hbiqtl.InputError, match="--table was not given and is now cpgs"):
        hbiqtl.export(run, **export, table="cpgs")
    with pytest.raises(hbiqtl.InputError, match="deletes the results of `clump` too"):
        hbiqtl.call(run, fdr=0.01)
    hbiqtl.call(run, fdr=0.01, overwrite=True, jobs=1)
    assert Folder(run).identities().keys() == {"fit", "call"}
    with pytest.raises(hbiqtl.InputError, match="`call` has changed since"):
        hbiqtl.export(run, **export)


def test_a_newer_hbiqtl_keeps_what_later_results_came_from(run, monkeypatch):
    hbiqtl.clump(run, jobs=1)
    hbiqtl.export(run, format="tsv", out=run / "m.tsv")
    before = Folder(run).identities()
    for module in ("folder", "origins"):
        monkeypatch.setattr(f"hbiqtl.store.{module}.__version__", "99")
    kept = hbiqtl.call(run)
    assert (
        "--overwrite computes it anew, which deletes" in kept.summary
        and kept.notes["cpgs_significant"]
    )
    assert Folder(run).identities() == before
    hbiqtl.clump(run, jobs=1)
    assert Folder(run).require("clump")["versions"]["hbiqtl"] == "99"
    assert hbiqtl.export(run, format="tsv", out=run / "m.tsv").summary.startswith("Wrote")
