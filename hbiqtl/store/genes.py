"""A run's genes and CpG annotations. A run that was given none has neither file."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.store import schemas
from hbiqtl.store.folder import Folder
from hbiqtl.store.tables import read_parquet, row_groups

GENES = "genes.parquet"
CPG_ANNOTATIONS = "cpg_annotations.parquet"
"""It has a row group for each chunk, and a last one for the untested CpGs."""


def read_gene_spans(run: Folder) -> pa.Table:
    """In the order of the genome."""
    return read_parquet(run.path / GENES) if _has(run, GENES) else schemas.GENES.empty_table()


def annotations_of(
    run: Folder, cpg_ids: pa.Array | pa.ChunkedArray, chunks: Sequence[int] | None = None
) -> pa.Table:
    """A row for each of these CpGs, null where nothing is known. chunks: where they all lie."""
    tables = [schemas.CPG_ANNOTATIONS.empty_table()]
    if _has(run, CPG_ANNOTATIONS):
        groups = row_groups(run.path / CPG_ANNOTATIONS, only=chunks)
        tables = [rows.filter(pc.is_in(rows["cpg_id"], cpg_ids)) for rows in groups]
    known = pa.concat_tables(tables)
    return known.take(pc.index_in(cpg_ids, known["cpg_id"])).drop_columns("cpg_id")


def _has(run: Folder, name: str) -> bool:
    """A file of the user's may have the same name."""
    return name in run.require("fit")["files"]
