"""`hbiqtl show` as a whole process, on made-up tables the size of an EPIC study's.

python -m scripts.benchmarks.show --run RUN --work DIR

RUN is any called run with genes. It lends its cell types and records.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.settings.downstream import Finemap
from hbiqtl.store import signals as schemas
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import parquet_writer, table_of
from scripts.benchmarks.timing import HBIQTL, measure

SIGNALS, SET_SIZE, VARIANTS = 600_000, 12, 6_000_000


def labels(prefix, numbers):
    return pc.binary_join_element_wise(prefix, pc.cast(numbers, pa.string()), "")


def write_tables(run: RunFolder) -> dict:
    """Returns one signal's row."""
    rng, row = np.random.default_rng(0), np.arange(SIGNALS)
    schema, site = schemas.signals(run.cell_types), row * (VARIANTS // SIGNALS)

    def variants(site):
        alleles = {name: pa.repeat(base, len(site)) for name, base in (("ref", "A"), ("alt", "G"))}
        place = {"chrom": labels("chr", site // 300_000 + 1), "pos": site % 300_000 * 400 + 1}
        return alleles | place | {"variant_id": labels("rs", site * 7919 % 100_000_007)}

    kinds = {pa.string(): pa.nulls(SIGNALS), pa.bool_(): row % 20 == 0, pa.int64(): row % 9 + 1}
    columns = {one.name: kinds.get(one.type, rng.random(SIGNALS)) for one in schema}
    columns |= variants(site) | {"gene": labels("GENE", row // 30), "signal": np.ones_like(row)}
    columns |= {"cpg_id": labels("cg", rng.permutation(SIGNALS) + 10**7)}
    columns |= {"cpg_chrom": columns["chrom"], "cpg_pos": columns["pos"]}
    signals = table_of(schema, columns | {"verdict": pa.repeat("shared", SIGNALS)})
    owner = np.repeat(row, rng.geometric(1 / SET_SIZE, SIGNALS))
    members = {name: signals[name].take(owner) for name in schemas.CREDIBLE_SETS.names}
    members |= variants(site[owner] + rng.integers(0, 200, len(owner)))
    tables = {"signals": signals, "credible_sets": table_of(schemas.CREDIBLE_SETS, members)}
    run.remove("finemap")
    with run.stage("finemap", Finemap(run=run.path), ["call"]) as draft:
        for name, table in tables.items():
            with parquet_writer(draft.path(f"{name}.parquet"), table.schema) as writer:
                is_sets = name == "credible_sets"
                writer.write_table(table, schemas.SET_GROUP_ROWS if is_sets else schemas.GROUP_ROWS)
    return tables["credible_sets"][len(owner) // 2 :][:1].to_pylist()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    options = parser.parse_args()
    run = shutil.copytree(options.run, options.work / "show", dirs_exist_ok=True)
    row = write_tables(RunFolder(run))
    print("| Search | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|")
    for search in (
        "--gene=gene10000",
        "--cpg={cpg_id}",
        "--region=11:1-1000000",
        "--variant={variant_id}",
        "--variant={chrom}:{pos}",
    ):
        command = [*HBIQTL, "show", run, search.format(**row)]
        best = min((measure(command) for _ in range(3)), key=lambda timing: timing.cpu)
        print(f"| `{command[-1]}` | {best.wall:.2f} | {best.cpu:.2f} | {best.peak_mb:.0f} |")


if __name__ == "__main__":
    main()
