"""Time `coloc` beside `call`, on 4,700 CpGs and 4.6 million variants, against a GWAS of 8 million.

    python -m scripts.benchmarks.coloc --work DIR

It needs 2 GB of disk.
"""

import argparse
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from scripts.benchmarks.timing import HBIQTL, Timing, measure

GWAS_ROWS = 8_000_000


def hbiqtl(*arguments: object) -> Timing:
    return measure([*HBIQTL, *arguments])


def scanned(folder: Path, *sizes: object) -> Timing:
    """Returns what `call` took."""
    if not (folder / "truth.tsv").exists():
        hbiqtl("simulate", "--out", folder, *sizes)
    shutil.rmtree(folder / "run.cache", ignore_errors=True)
    inputs = [
        f"--{name}={folder / name}.tsv" for name in ("methylation", "proportions", "covariates")
    ]
    genotypes = f"--genotypes={folder / 'genotypes.vcf.gz'}"
    hbiqtl("fit", genotypes, *inputs, "--out", folder / "run", "--overwrite", "--jobs=2")
    called = hbiqtl("call", folder / "run", "--jobs=2")
    hbiqtl("finemap", folder / "run", "--jobs=2")
    return called


def rows_of(folder: Path, table: str) -> str:
    return f"{pq.read_metadata(folder / 'run' / f'{table}.parquet').num_rows:,}"


def coloc(folder: Path) -> Iterator[tuple[str, Timing]]:
    sizes = "--cpgs=4700", "--meqtl-share=0.9", "--variants=4600000", "--sorted-donors=0"
    yield "call", scanned(folder, *sizes)
    run, gwas = [folder / "run", "--jobs=2"], folder / "large_gwas.tsv.gz"
    if not gwas.exists():
        pad_gwas(folder / "gwas.tsv.gz", gwas)
    timing = hbiqtl("coloc", *run, f"--gwas=one={gwas}")
    yield (
        f"coloc, {rows_of(folder, 'signals')} signals, {GWAS_ROWS:,} GWAS variants",
        timing,
    )
    yield "coloc, a further trait", hbiqtl("coloc", *run, f"--gwas=two={gwas}")
    yield (
        "the same, by ID",
        hbiqtl("coloc", *run, f"--gwas=two={gwas}", "--match=id", "--overwrite"),
    )
    read = f"import pandas; pandas.read_csv({str(gwas)!r}, sep='\\t')"
    yield "reading that GWAS with pandas", measure([HBIQTL[0], "-c", read])


def pad_gwas(source: Path, out: Path) -> None:
    """Add variants that the run lacks, 1 bp from ones that it has."""
    reading = pyarrow.csv.ParseOptions(delimiter="\t")
    writing = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none", quoting_header="none")
    rows = sum(map(len, pyarrow.csv.open_csv(source, parse_options=reading)))
    batches, done = pyarrow.csv.open_csv(source, parse_options=reading), 0
    with (
        pa.output_stream(out) as file,
        pyarrow.csv.CSVWriter(file, batches.schema, write_options=writing) as writer,
    ):
        for batch in batches:
            bounds = np.arange(done, done + len(batch) + 1) * GWAS_ROWS // rows
            origin = np.repeat(np.arange(len(batch)), np.diff(bounds))
            added, done = np.diff(origin, prepend=-1) == 0, done + len(batch)
            columns = dict(zip(batch.column_names, batch.take(origin).columns, strict=True))
            columns["base_pair_location"] = pc.add(columns["base_pair_location"], added.astype(int))
            columns["rsid"] = pc.binary_join_element_wise(
                columns["rsid"], pc.if_else(added, "b", ""), ""
            )
            writer.write(pa.record_batch(columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    warm_up = arguments.work / "coloc-warm-up"  # Compiles the kernels.
    scanned(warm_up)
    hbiqtl("coloc", warm_up / "run", f"--gwas=one={warm_up / 'gwas.tsv.gz'}")
    print("| Command | Wall, s | CPU, s | Largest process, MB |\n|---|---|---|---|")
    for label, timing in coloc(arguments.work / "coloc"):
        print(f"| {label} | {timing.wall:.1f} | {timing.cpu:.1f} | {timing.peak_mb:.0f} |")


if __name__ == "__main__":
    main()
