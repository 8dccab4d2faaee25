import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hbiqtl.pipeline.config import STEPS, TABLES, read_steps
from hbiqtl.store.run import RunFolder
from tests.support import hbiqtl, program, refusal

ROOT = Path(__file__).resolve().parents[2]
FIT = """
[fit]
genotypes = "data/genotypes.vcf.gz"
methylation = "data/methylation.tsv"
proportions = "data/proportions.tsv"
chunk_pairs = 3e4
"""
STUDY = 'run = "run"\njobs = 1\n' + FIT
EXPORT = '[[export]]\nformat = "tsv"\nout = "{}"\n'


@pytest.fixture
def config(cohort, tmp_path):
    (tmp_path / "data").symlink_to(cohort.data)

    def write(text):
        (tmp_path / "study.toml").write_text(text)
        return tmp_path / "study.toml"

    return write


@pytest.fixture
def scanned(cohort, tmp_path):
    return shutil.copytree(cohort.whole, tmp_path / "run")


def ran(*arguments):
    return re.findall(r"^\[([a-z-]+)\]$", hbiqtl("run", *arguments), re.MULTILINE)


def test_the_demo_runs_every_step_and_then_none(tmp_path):
    (tmp_path / "a/configs").mkdir(parents=True)
    smaller = "[simulate]\nsamples = 200\ncpgs = 400\nvariants = 3000\n"
    text = (ROOT / "configs/demo.toml").read_text().replace("[simulate]\n", smaller)
    (tmp_path / "a/configs/demo.toml").write_text(text)
    assert ran(tmp_path / "a/configs/demo.toml") == [*TABLES, "report"]
    demo = (tmp_path / "a").rename(tmp_path / "b") / "demo"
    scan = RunFolder(demo / "run").scan
    assert scan["priors"] and scan["settings"]["proportions"].endswith("demo/proportions.tsv")
    assert (demo / "run/report.html").exists() and (demo / "markers/report.html").exists()
    assert ran(tmp_path / "b/configs/demo.toml") == []


def test_only_what_a_change_touches_runs_again(config, scanned, tmp_path):
    study = STUDY + EXPORT.format("one.tsv")
    assert ran(config(study + "[call]")) == ["export"]
    assert ran(config(study + "[call]"), "--jobs", 2) == []
    assert not list(tmp_path.glob("run.cache/methylation*"))
    before = (tmp_path / "one.tsv").read_text()
    study += "[call]\nfdr = 0.001\n"
    plan = hbiqtl("run", config(study), "--dry-run").split()[2:]
    assert " ".join(plan) == "fit current call to do export to do"
    assert "--fdr was 0.05 and is now 0.001" in refusal("run", config(study))
    assert ran(config(study), "--overwrite") == ["call", "export"]
    assert len((tmp_path / "one.tsv").read_text()) < len(before)
    assert ran(config(study + EXPORT.format("two.tsv"))) == ["export"]
    (tmp_path / "one.tsv").unlink()
    assert ran(config(study)) == ["export"]


def test_an_export_that_the_user_has_edited_is_kept(config, scanned, tmp_path):
    path = config(STUDY + EXPORT.format("one.tsv"))
    hbiqtl("run", path)
    (tmp_path / "one.tsv").write_text("my notes")
    assert "--overwrite" in refusal("run", path)
    assert (tmp_path / "one.tsv").read_text() == "my notes"


def test_a_report_is_made_again_when_its_folder_gains_a_stage(config, scanned):
    study = STUDY + "[report]\nsignals = 0\n"
    assert ran(config(study)) == ["report"]
    assert ran(config(study + "[clump]")) == ["clump", "report"]


def test_a_changed_scan_needs_overwrite_whichever_steps_run(config, scanned):
    path = config(STUDY + "window = 1000\n[call]")
    for steps in (
        [],
        ["--only", "call"],
        ["--last", "prepare"],
        ["--first", "call", "--overwrite"],
    ):
        assert "--window was 500000 and is now 1000" in refusal("run", path, *steps)
    assert ran(path, "--overwrite") == ["fit", "call"]
    assert ran(path, "--overwrite") == []


def test_the_commands_of_the_slurm_chain(cohort, config, tmp_path):
    path = config(STUDY + "[call]")
    assert ran(path, "--last", "prepare") == ["prepare"]
    assert ran(path, "--only", "fit", "--shard", "2/2") == ["fit"]
    assert refusal("run", path, "--first", "call").endswith("--array=1\n")
    assert ran(path, "--only", "fit", "--shard", "1/2") == ["fit"]
    assert ran(path, "--first", "call") == ["call"]
    cohort.assert_same_tables(tmp_path / "run")


def test_a_later_step_is_sharded_too(config, scanned):
    path = config(STUDY + "[call]\nfdr = 0.01")
    shards = [
        hbiqtl("run", path, "--only", "call", "--shard", f"{i}/2", "--overwrite") for i in (1, 2)
    ]
    assert "still owe" in shards[0] and "FDR 0.01" in shards[1]
    assert ran(path) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STUDY + "windw = 5", "[fit]: there is no key 'windw'. Did you mean 'window'?"),
        (STUDY + "[call]\nFDR = 0.1", "Did you mean 'fdr'?"),
        (STUDY + "fdr = 0.1", "It belongs in [select-models] or [call]"),
        (STUDY + "[cal]", "there is no table [cal]. Did you mean 'call'?"),
        ("job = 2\n" + STUDY, "Did you mean 'jobs'?"),
        ("covariates = 'c'\n" + STUDY, "It belongs in [simulate] or [priors] or [fit]"),
        (STUDY + "[prepare]", "takes its settings from [fit]"),
        (STUDY + "[call]\nfdr = 0.9", "[call]: --fdr is 0.9"),
        (STUDY + "[call]\nfdr = '0.1'", "fdr is '0.1'; it takes a number"),
        (STUDY + "window = true", "window is true; it takes a whole number"),
        (STUDY + "window = 1.5", "it takes a whole number"),
        (STUDY + "window = inf", "it takes a whole number"),
        (STUDY + "overwrite = 'no'", "it takes true or false"),
        (STUDY + "covariates = ''", "it takes a path"),
        (STUDY + "kinship = ['a', 'b']", "kinship is a list"),
        (STUDY + "merge_types = 'A=B+C'", "takes a table"),
        (STUDY + "min-r2 = 0\nmin_r2 = 1", "min_r2 is given twice"),
        (STUDY + "shard = '1/2'", "on the command line"),
        (STUDY + "out = 'other'", "different folders"),
        (STUDY + "[call]\nlineage = 'absent.nwk'", "absent.nwk: no such file (lineage)"),
        (STUDY + "[call]\nrun = 'absent'", "absent: no such folder"),
        (STUDY + "[report]", "[report]: needs the results of call"),
        (STUDY + "[call]\n[replicate]", "[replicate]: needs the key against"),
        (STUDY + 2 * EXPORT.format("x.tsv"), "also written by an earlier [export]"),
        (STUDY + "[[call]]\n[[call]]\nfdr = 0.01", "also written by an earlier [call]"),
        (FIT, "[fit]: needs the key out"),
        (STUDY + "maf = ", "is not TOML"),
        ("", "describes no step"),
    ],
)
def test_a_mistake_anywhere_stops_it_before_any_step(config, tmp_path, text, message):
    path = config(text)
    error = refusal("run", path)
    assert message in error and str(path) in error
    assert sorted(one.name for one in tmp_path.iterdir()) == ["data", "study.toml"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "fitt"], "Did you mean 'fit'?"),
        (["--only", "coloc"], "has no [coloc] table"),
        (["--shard", "1/2"], "needs --only fit"),
        (["--only", "fit", "--shard", "3/2"], "I from 1 to N"),
        (["--first", "call", "--last", "fit"], "comes after"),
    ],
)
def test_mistaken_options(config, options, message):
    assert message in refusal("run", config(STUDY), *options)


def test_a_file_as_people_save_and_type_it(config, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    typed = "keep = 1e-4\nregion = 22\nmax-missing = 0\ncovariates = '~/c.tsv'\ncpg = 'cg1'\n"
    path = config("")
    path.write_text(
        "[call]\njobs = 3\n" + FIT + typed + "out = 'x/../run'", "utf-8-sig", newline="\r\n"
    )
    fit, call = (step.settings for step in read_steps(path)[2:])
    assert (fit.keep_p(), fit.region, fit.max_missing, fit.cpg) == (1e-4, "22", 0, ("cg1",))
    assert fit.covariates == (Path("/home/me/c.tsv"),) and fit.chunk_pairs == 30_000
    assert call.run == fit.out == tmp_path / "run" and (fit.jobs, call.jobs) == (None, 3)


def test_the_example_files_are_valid_with_every_comment_turned_on(config):
    published = {s.command: s.settings for s in read_steps(ROOT / "configs/published.toml")}
    assert published["fit"].priors == published["priors"].out
    assert published["fit"].shrinkage_by_type()["Gran"] == 5
    assert published["coloc"].calls == "published"
    text = (ROOT / "configs/template.toml").read_text()
    assert read_steps(config(text))[-1].command == "report"
    everything = re.sub(r"^# (\[\S+\]$|\w+ = )", r"\1", text, flags=re.MULTILINE)
    assert {step.command for step in read_steps(config(everything))} == set(STEPS) - {"simulate"}


def test_make_runs_the_named_steps_once_in_parallel_mode(config, tmp_path):
    path = config(STUDY + "[call]\n[report]\nsignals = 0\n").rename(tmp_path / "my $study.toml")
    venv = Path(sys.prefix)
    if not (venv / "bin/hbiqtl").exists():
        pytest.skip("needs an installed hbiqtl")
    make = [program("make"), "-s", "-j4", "-C", ROOT, f"VENV={venv}", f"-o{venv}/.installed"]
    named = f"CONFIG={path}".replace("$", "$$")
    printed = subprocess.check_output([*make, "call", "report", "fit", named], text=True)
    assert re.findall(r"^\[(\w+)\]$", printed, re.MULTILINE) == ["fit", "call", "report"]
    assert (tmp_path / "run/report.html").exists()
    for step in STEPS:
        assert f"--last {step}" in subprocess.check_output([*make, "-n", step, named], text=True)
