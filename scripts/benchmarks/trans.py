"""Time `trans` beside MatrixEQTL, on one core each and on real LD.

    python -m scripts.benchmarks.trans --data DIR --work DIR [--rscript FILE]

`trans` is timed as a whole command. MatrixEQTL is timed on a part of the same pairs, with its
matrices already in memory, and at the best of several sizes of slice. Its R should use OpenBLAS.
"""

import argparse
import os
import subprocess
from pathlib import Path

import numpy as np

from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.common import MovedInputs
from hbiqtl.store.folder import Folder
from scripts.benchmarks.timing import HBIQTL, measure
from scripts.studies.error_rates import show
from scripts.studies.trans import called, null_cohort

ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
PEER_CPGS, PEER_VARIANTS = 10_000, 20_000
MATRIX_EQTL = """
library(MatrixEQTL)
arguments <- commandArgs(TRUE)
sliced <- function(name, size) {
  path <- file.path(arguments[1], name)
  values <- readBin(path, "double", file.size(path) / 8)
  data <- SlicedData$new(matrix(values, ncol = as.integer(arguments[2]), byrow = TRUE))
  data$ResliceCombined(size)
  data
}
seconds <- sapply(c(500, 1000, 2000, 5000), function(size) {
  snps <- sliced("g.f64", size); gene <- sliced("y.f64", size); cvrt <- sliced("x.f64", size)
  sum(system.time(suppressMessages(capture.output(Matrix_eQTL_engine(
    snps, gene, cvrt, NULL, pvOutputThreshold = 1e-8, useModel = modelLINEAR, verbose = FALSE
  ))))[1:2])
})
message("Seconds by slice: ", toString(seconds), "; BLAS: ", extSoftVersion()["BLAS"])
cat(min(seconds))
"""


def matrix_eqtl_seconds(run: Path, work: Path, rscript: str) -> float:
    dataset = OpenRun.of(run, MovedInputs()).dataset
    arrays = {
        "g": dataset.genotypes.read("1", 0, 26_000_000).dosages[:PEER_VARIANTS],
        "y": dataset.methylation.values(np.arange(PEER_CPGS)),
        # It adds an intercept, which the proportions hold.
        "x": np.vstack([dataset.design.proportions[1:], dataset.covariates.T]),
    }
    for name, values in arrays.items():
        values.astype(np.float64).tofile(work / f"{name}.f64")
    (work / "peer.R").write_text(MATRIX_EQTL)
    command = [rscript, work / "peer.R", work, str(len(dataset.samples))]
    return float(subprocess.check_output(command, env=os.environ | ONE_THREAD))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    work, run = options.work, options.work / "run"
    if not (run / "cpgs.parquet").exists():
        null_cohort().write(options.data, work)
        called(work, window=5000)
    seconds, pairs = matrix_eqtl_seconds(run, work, options.rscript), PEER_CPGS * PEER_VARIANTS
    rows: list[tuple[object, ...]] = [
        ("MatrixEQTL", f"{pairs:,}", seconds, pairs / seconds / 1e6, "")
    ]
    for name, more in (("trans", []), ("trans --tag-r2 1", ["--tag-r2", 1])):
        took = measure([*HBIQTL, "trans", run, "--jobs", 1, "--overwrite", *more], ONE_THREAD)
        pairs = Folder(run).require("trans")["notes"]["pairs"]
        rows.append((name, f"{pairs:,}", took.cpu, pairs / took.cpu / 1e6, round(took.peak_mb)))
    show(["", "Pairs", "CPU s", "Million pairs a second", "Peak MB"], rows)


if __name__ == "__main__":
    main()
