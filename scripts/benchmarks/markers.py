"""Time `select-models` and `proportions` through the command line, from TSV to results.

python -m scripts.benchmarks.markers --work DIR
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.special import expit

from hbiqtl.models.lineage import blood_lineage
from scripts.benchmarks.timing import HBIQTL, measure

SIX = "B CD4T CD8T NK Mono Neu"
TWELVE = "Bnv Bmem CD4Tnv CD4Tmem Treg CD8Tnv CD8Tmem NK Mono Neu Eos Baso"
SEXES = "FFFFFMMMMMM"
BLOCK = 50_000


def write_sorted(folder: Path, names: str, n_cpgs: int, missing: float) -> None:
    """Eleven donors with every type. A quarter of the CpGs mark a clade, as in real blood."""
    lineage = blood_lineage(names.split())
    assert lineage is not None
    types, rng = lineage.leaves, np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "lineage.nwk").write_text(lineage.to_newick())
    rows = [(f"{t}_{d}", t, f"d{d}", sex) for d, sex in enumerate(SEXES) for t in types]
    lines = ["\t".join(row) for row in [("sample", "cell_type", "donor", "sex"), *rows]]
    (folder / "samples.tsv").write_text("\n".join(lines) + "\n")
    clades = np.array([[t in leaves for t in types] for _, leaves in lineage.clades()])
    with (folder / "beta.tsv").open("wb") as file:
        file.write(("\t".join(["cpg", *(row[0] for row in rows)]) + "\n").encode())
        for start in range(0, n_cpgs, BLOCK):
            size = min(BLOCK, n_cpgs - start)
            level = rng.choice([-2.5, 0.1, 2], (size, 1)) + rng.normal(0, 0.6, (size, 1))
            moves = rng.choice(clades, size) & (rng.random((size, 1)) < 0.25)
            means = level - np.sign(level) * moves * rng.uniform(0.4, 2.5, moves.shape)
            means += rng.normal(0, 0.05, means.shape)
            logits = means[:, None, :] + rng.normal(0, 0.2, (size, len(SEXES), 1))
            beta = expit(logits + rng.normal(0, 0.2, logits.shape)).reshape(size, -1).round(6)
            gaps = rng.random(beta.shape) < missing
            ids = pa.array([f"cg{i:08d}" for i in range(start, start + size)])
            columns = [pa.array(v, mask=gap) for v, gap in zip(beta.T, gaps.T, strict=True)]
            table = pa.table([ids, *columns], names=list(map(str, range(len(rows) + 1))))
            style = pyarrow.csv.WriteOptions(
                include_header=False, delimiter="\t", quoting_style="none"
            )
            pyarrow.csv.write_csv(table, file, style)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--cpgs", type=int, default=450_000)
    options = parser.parse_args()
    cases = {
        "small": (SIX, 2000, 0),
        "complete": (SIX, options.cpgs, 0),
        "gaps": (SIX, options.cpgs, 0.01),
        "twelve": (TWELVE, options.cpgs, 0),
    }
    # In another process, since a command's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        for case, (names, n_cpgs, missing) in cases.items():
            folder = options.work / f"{case}-{n_cpgs}"
            if not (folder / "markers").exists():
                pool.submit(write_sorted, folder, names, n_cpgs, missing).result()

    def select(case: str, *extra: object) -> list[object]:
        folder = options.work / f"{case}-{cases[case][1]}"
        files = ["--methylation", folder / "beta.tsv", "--samples", folder / "samples.tsv"]
        files += ["--lineage", folder / "lineage.nwk", "--out", folder / "markers"]
        return [*HBIQTL, "select-models", *files, "--jobs", 2, "--overwrite", *extra]

    whole, size = options.work / f"complete-{options.cpgs}", f"{options.cpgs:,} CpGs"
    project = [
        *HBIQTL,
        "proportions",
        "--methylation",
        whole / "beta.tsv",
        "--jobs",
        2,
        "--overwrite",
    ]
    project += ["--reference", whole / "markers" / "reference.tsv", "--out", whole / "cells.tsv"]
    commands = {
        "`select-models`, 2,000 CpGs x 66 samples": select("small"),
        f"`select-models --method paper`, {size} x 66": select("complete", "--method", "paper"),
        f"`select-models`, {size} x 66": select("complete"),
        f"`select-models`, {size} x 66, 1% missing": select("gaps"),
        f"`select-models`, {size} x 132, 12 cell types": select("twelve"),
        f"`proportions`, {size} x 66": project,
    }
    measure(select("small"))  # Fills the compile cache.
    print("| Job | Wall, s | CPU, s | Peak memory, MB |\n|---|---|---|---|")
    for name, command in commands.items():
        timing = measure(command)
        print(f"| {name} | {timing.wall:.1f} | {timing.cpu:.1f} | {timing.peak_mb:.0f} |")


if __name__ == "__main__":
    main()
