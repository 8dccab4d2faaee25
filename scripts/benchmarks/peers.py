"""What the scan is compared with: PLINK 2, tensorQTL, and the limit that the hardware sets."""

import subprocess
import time

import numpy as np
import pandas as pd
import pyarrow.csv
from threadpoolctl import threadpool_info, threadpool_limits

from scripts.benchmarks.timing import measure

ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
CPGS, VARIANTS = 150, 1625

TENSORQTL = """
import sys, time, pandas as pd, torch
from tensorqtl import cis
torch.set_num_threads(1)
folder, n_interactions = sys.argv[1], int(sys.argv[2])
y, x = (pd.read_csv(f"{folder}/{name}", sep="\\t", index_col=0) for name in ("pheno", "covar"))
raw = pd.read_csv(f"{folder}/window.traw", sep="\\t", index_col="SNP")
g = raw.iloc[:, 5:].set_axis(y.index, axis=1)
variants = pd.DataFrame({"chrom": "1", "pos": raw["POS"]})
positions = pd.DataFrame({"chr": "1", "pos": int(raw["POS"].median())}, y.columns)
start = time.perf_counter()
try:
    cis.map_nominal(
        g, variants, y.T, positions, "tensorqtl", covariates_df=x.iloc[:, n_interactions:],
        interaction_df=x.iloc[:, :n_interactions], maf_threshold_interaction=0,
        window=10**8, output_dir=folder, verbose=False,
    )
except KeyError:
    pass  # Version 1.0.10 raises this once it has written the pairs.
seconds = time.perf_counter() - start
pairs = len(pd.read_parquet(f"{folder}/tensorqtl.cis_qtl_pairs.1.parquet"))
print(seconds / pairs)
"""


def write_window(cohort, folder):
    """150 CpGs and one window of variants, as PLINK 2 takes them. Returns the model's size."""
    folder.mkdir(exist_ok=True)

    def read(name, **options):
        return pd.read_csv(cohort / name, sep="\t", index_col=0, **options)

    proportions = read("proportions.tsv").iloc[:, :-1]
    covariates = proportions.join(pd.get_dummies(read("covariates.tsv"), drop_first=True) * 1.0)
    beta = read("methylation.tsv", nrows=CPGS)[proportions.index].T.clip(0.001, 0.999)
    np.log2(beta / (1 - beta)).to_csv(folder / "pheno", sep="\t", index_label="#IID")
    standard = (covariates - covariates.mean()) / covariates.std()
    standard.to_csv(folder / "covar", sep="\t", index_label="#IID")
    sites = pd.read_csv(
        cohort / "genotypes.vcf.gz", sep="\t", comment="#", header=None, nrows=VARIANTS
    )
    sites[2].to_csv(folder / "ids", index=False, header=False)
    convert = ["plink2", "--vcf", cohort / "genotypes.vcf.gz", "--extract", folder / "ids"]
    measure([*convert, "--make-pgen", "--export", "Av", "--out", folder / "window"])
    return proportions.shape[1], covariates.shape[1]


def plink2_seconds(folder, n_interactions, n_covariates):
    """Per pair on one thread, the best of three."""
    command = ["plink2", "--pfile", folder / "window", "--threads", 1, "--out", folder / "glm"]
    command += ["--pheno", folder / "pheno", "--covar", folder / "covar", "--vif", 1e6]
    # PLINK lists the dosage, the covariates, then the interactions; the proportions come first.
    last = 1 + n_covariates + n_interactions
    command += ["--glm", "interaction", "hide-covar", "--parameters", f"1-{last}"]
    seconds = min(measure(command, ONE_THREAD).wall for _ in range(3))
    results = [pd.read_csv(path, sep="\t") for path in folder.glob("glm.*.glm.linear")]
    pairs = sum(result.query("TEST == 'ADD'")["P"].count() for result in results)
    assert pairs == CPGS * VARIANTS, "PLINK 2 skipped pairs"
    return seconds / pairs


def tensorqtl_seconds(python, folder, n_interactions):
    """Per pair on one thread, without its start-up or reading. None where it is not installed."""
    if subprocess.run([python, "-c", "import tensorqtl"], capture_output=True).returncode:
        return None
    command = ["env", *map("=".join, ONE_THREAD.items()), python, "-c", TENSORQTL]
    output = subprocess.check_output([*command, folder, str(n_interactions)], text=True)
    return float(output.split()[-1])


def blas_kernels():
    return ", ".join(
        sorted(
            {lib.get("architecture", "?") for lib in threadpool_info() if lib["user_api"] == "blas"}
        )
    )


def blas_seconds(cohort, pairs, n_samples, n_types):
    """CPU seconds for the bare single-precision product, and for reading with no checks."""
    rows, block = np.ones((2, 1024, n_samples), np.float32)
    with threadpool_limits(1):
        best = min(_seconds(lambda: rows @ block.T) for _ in range(20))
    product = best / 1024**2 * pairs * (n_types + 1)
    inflate = measure(["bgzip", "-dc", cohort / "genotypes.vcf.gz"]).cpu
    tabs = pyarrow.csv.ParseOptions(delimiter="\t")
    blocks = pyarrow.csv.ReadOptions(block_size=2**25, use_threads=False)
    path = cohort / "methylation.tsv"
    parse = _seconds(lambda: sum(map(len, pyarrow.csv.open_csv(path, blocks, tabs))))
    return product, inflate + parse


def _seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
