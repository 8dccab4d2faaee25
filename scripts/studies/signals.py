"""How well `finemap` finds the causal variants of the realistic cohort, and how susieR does.

    python -m scripts.studies.signals --data DIR --work DIR [--rscript PATH] [SCENARIO ...]

DIR is as for `realistic`. Cohorts and susieR's answers stay in the work folder, and are reused.
"""

import argparse
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from hbiqtl.scan.locus import load
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.common import MovedInputs
from scripts.benchmarks.peers import ONE_THREAD
from scripts.studies.realistic import Realistic
from tests.cohorts import inputs
from tests.support import hbiqtl

SMALL = {"cpgs": 1000, "variants": 18_000}
SCENARIOS = {
    "plain": Realistic(),
    "missing": Realistic(missing=0.01, seed=2),
    "twins": Realistic(twins=150, seed=3),
    "opposite": Realistic(hidden="opposite", seed=4, **SMALL),
    "rare": Realistic(hidden="rare", seed=5, **SMALL),
}
BESIDE_SUSIE = {"plain": 150, "opposite": 200, "rare": 75}
"""So many of the CpGs with a causal variant, significant or not, as susieR is slow."""

SUSIE = """
suppressMessages(library(susieR))
sizes <- as.integer(commandArgs(TRUE)[1:2])
for (path in commandArgs(TRUE)[-(1:2)]) {
  data <- matrix(readBin(path, "double", file.size(path) / 8), sizes[1])
  time <- system.time(fit <- suppressMessages(susie(data[, -1], data[, 1], L = sizes[2])))
  sets <- vapply(fit$sets$cs, paste, "", collapse = ",")
  cat(time[["user.self"]] + time[["sys.self"]], sets, "\\n")
}
"""


def susie_sets(run, cpg_ids, rscript, max_signals=5):
    """susieR's credible sets for the bulk, like ours as a table, and its CPU seconds a CpG.

    It gets what `finemap` fits: the window, and the beta values, less the same covariates.
    """
    dataset, windows = OpenRun.of(run, MovedInputs()).dataset, {}
    for cpgs in dataset.find_cpgs(cpg_ids):
        for j, name in enumerate(cpgs.ids.to_pylist()):
            (locus,) = load(dataset, cpgs[j : j + 1])
            rows = np.vstack([next(locus.batches(1)).mixing, locus.variants.dosages])
            (rows - rows @ locus.design.basis.T @ locus.design.basis).tofile(run.parent / name)
            windows[name] = locus.variants.ids.to_pylist()
    script = run.parent / "susie.R"
    script.write_text(SUSIE)
    command = [rscript, script.name, str(len(dataset.samples)), str(max_signals), *windows]
    options = {"cwd": run.parent, "env": os.environ | ONE_THREAD, "text": True}
    lines = subprocess.check_output(command, **options).splitlines()
    rows = []
    for (name, variants), line in zip(windows.items(), lines, strict=True):
        (run.parent / name).unlink()
        for signal, members in enumerate(line.split()[1:], 1):
            rows += [(name, signal, variants[int(i) - 1]) for i in members.split(",")]
    seconds = np.mean([float(line.split()[0]) for line in lines])
    return pd.DataFrame(rows, columns=["cpg_id", "signal", "variant_id"]), seconds


def judge(sets, truth):
    """A row a credible set: its size, whether it holds a causal variant, and its CpG's causes."""
    causal = set(zip(truth["cpg_id"], truth["variant_id"], strict=True))
    sets = sets.assign(
        causal=[pair in causal for pair in zip(sets["cpg_id"], sets["variant_id"], strict=True)]
    )
    signals = sets.groupby(["cpg_id", "signal"])["causal"].agg(size="size", holds="any")
    signals["cause"] = sets[sets["causal"]].groupby(["cpg_id", "signal"])["variant_id"].min()
    signals = signals.reset_index()
    return signals.assign(causes=signals["cpg_id"].map(truth["cpg_id"].value_counts()).fillna(0))


def coverage(run, truth):
    sets = pd.read_parquet(run / "credible_sets.parquet")
    signals, sure = judge(sets, truth), judge(sets[sets["pip"] > 0.9], truth)
    one, several = signals[signals["causes"] == 1], signals[signals["causes"] > 1]
    return {
        "Signals": f"{len(signals):,}",
        "Sets that hold a causal variant": f"{signals['holds'].mean():.1%}",
        "at CpGs with several": f"{several['holds'].mean():.1%}",
        "with three": f"{several.loc[several['causes'] == 3, 'holds'].mean():.1%}",
        "Variants with `pip` > 0.9 that are causal": f"{sure['holds'].mean():.1%}",
        "Signals where there is one cause": f"{len(one) / one['cpg_id'].nunique():.3f}",
        "Median size of a set": f"{signals['size'].median():g}",
    }


def beside_susie(run, truth, count, rscript):
    cpgs, kept = truth["cpg_id"].unique(), run.parent / "susie.tsv"
    cpgs = cpgs[np.linspace(0, len(cpgs) - 1, count).astype(int)].tolist()
    if not kept.exists():
        susie_sets(run, cpgs, rscript)[0].to_csv(kept, sep="\t", index=False)
    ours = pd.read_parquet(run / "credible_sets.parquet", filters=[("cpg_id", "in", cpgs)])
    both = judge(ours, truth), judge(pd.read_csv(kept, sep="\t"), truth)
    true = [one.dropna().drop_duplicates(["cpg_id", "cause"]) for one in both]
    common = true[0].merge(true[1], on=["cpg_id", "cause"])
    sizes = common["size_x"], common["size_y"]
    return {
        "CpGs": count,
        "Causal variants": truth["cpg_id"].isin(cpgs).sum(),
        "Sets": " / ".join(str(len(one)) for one in both),
        "True signals": " / ".join(str(len(one)) for one in true),
        "Median size, of those that both find": " / ".join(f"{s.median():g}" for s in sizes),
        "Mean size, of the same": " / ".join(f"{s.mean():.1f}" for s in sizes),
    }


def called(cohort, data, folder):
    """The cohort's run, after `call`, and its truth."""
    options = ["--jobs", 1, "--overwrite"]
    if not (folder / "truth.tsv").exists():
        cohort.write(data, folder)
    hbiqtl("fit", *inputs(folder), "--out", folder / "run", *options)
    hbiqtl("call", folder / "run", *options)
    return folder / "run", pd.read_csv(folder / "truth.tsv", sep="\t")


def print_table(columns):
    print("| |", " | ".join(columns), "|\n|---|" + "---:|" * len(columns))
    for name, row in pd.DataFrame(columns).iterrows():
        print(f"| {name} |", " | ".join(map(str, row)), "|")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--rscript", help="An Rscript that has susieR.")
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    options = parser.parse_args()
    own, beside = {}, {}
    for name in options.scenarios:
        run, truth = called(SCENARIOS[name], options.data, options.work / name)
        hbiqtl("finemap", run, "--jobs", 1, "--overwrite")
        own[name] = coverage(run, truth)
        if options.rscript and name in BESIDE_SUSIE:
            beside[name] = beside_susie(run, truth, BESIDE_SUSIE[name], options.rscript)
    print_table(own)
    if beside:
        print("finemap / susieR\n")
        print_table(beside)


if __name__ == "__main__":
    main()
