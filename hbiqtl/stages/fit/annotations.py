"""The run's genes and CpG annotations, made before the scan so that a bad file stops it early."""

from pathlib import Path

import pyarrow as pa

from hbiqtl.dataset.dataset import Dataset
from hbiqtl.dataset.genes import Annotator
from hbiqtl.dataset.sources import Sources
from hbiqtl.settings.scan import Scan
from hbiqtl.store import schemas
from hbiqtl.store.genes import CPG_ANNOTATIONS, GENES
from hbiqtl.store.run import Chunk
from hbiqtl.store.tables import parquet_writer, write_parquet


def annotations_entry(
    dataset: Dataset, sources: Sources, chunks: list[Chunk], settings: Scan
) -> Path:
    """An entry of the cache, whose Parquet files belong in the run folder."""

    def build(folder: Path) -> None:
        annotator = Annotator.of(settings, dataset.contigs, dataset.record["autosomes"])
        if annotator.genes is not None:
            write_parquet(folder / GENES, annotator.spans)
        elif annotator.manifest is None:
            return
        names = ["cpg_id", "chrom", "pos"]
        cpgs = pa.concat_tables(part.select(names) for part in (dataset.planned, dataset.skipped))
        table = annotator.annotate(cpgs)
        with parquet_writer(folder / CPG_ANNOTATIONS, schemas.CPG_ANNOTATIONS) as writer:
            for start, stop, *_ in (*chunks, (len(dataset.planned), len(table))):
                writer.write_table(table[start:stop], max(stop - start, 1))

    key = [dataset.folder.name, sources.digests("genes"), chunks]
    return sources.cache.entry("annotations", key, build)
