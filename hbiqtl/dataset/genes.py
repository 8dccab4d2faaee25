"""The genes of a study, and what is known of each CpG beyond its place."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples
from hbiqtl.genome.places import CONTIG_SPAN, Genome, between, ranges
from hbiqtl.inputs.annotations import Intervals
from hbiqtl.inputs.genes import read_genes
from hbiqtl.inputs.manifest import Manifest, has_annotations, read_manifest
from hbiqtl.settings.scan import Scan
from hbiqtl.store import schemas
from hbiqtl.store.tables import column_of, table_of

PROMOTER = 1500
"""The bp before a gene that count as its own, as in Illumina's manifests."""


@dataclass(frozen=True)
class Annotator:
    manifest: Manifest | None
    genes: Intervals | Manifest | None
    genes_path: Path | None
    contigs: dict[str, str]
    """The study's name for each contig, by key."""
    autosomes: int

    @classmethod
    def of(cls, settings: Scan, contigs: dict[str, str], autosomes: int) -> "Annotator":
        """--genes goes before the genes of a manifest that is given as --positions."""
        manifest = None
        genes: Intervals | Manifest | None = None
        if settings.positions and has_annotations(settings.positions, settings.first_base):
            manifest = read_manifest(settings.positions, settings.first_base)
            genes = manifest if "genes" in manifest.annotations else None
        if settings.genes:
            genes = read_genes(settings.genes, settings.first_base)
        return cls(manifest, genes, settings.genes or settings.positions, contigs, autosomes)

    @cached_property
    def genome(self) -> Genome:
        return Genome(self.contigs, self.autosomes)

    @cached_property
    def spans(self) -> pa.Table:
        """The genes on the study's contigs, in its order. Overlapping transcripts are joined."""
        genes = self.genes.gene_spans() if isinstance(self.genes, Manifest) else self.genes
        if genes is None:
            return schemas.GENES.empty_table()
        genes = genes.merged()
        places = self.genome.places(genes.chrom, genes.start)
        rows = np.argsort(places, kind="stable")[(places < 0).sum() :]
        if not len(rows) and isinstance(self.genes, Intervals):
            raise InputError(
                f"{self.genes_path}: is on none of the genotypes' chromosomes; it has "
                f"{examples(genes.chrom.unique().to_pylist())}."
            )
        columns = {
            "gene": pa.array(genes.names, pa.string()).take(genes.group[rows]),
            "chrom": pa.array(self.contigs.values(), pa.string()).take(places[rows] // CONTIG_SPAN),
            "start": genes.start[rows] + 1,
            "end": genes.end[rows],
            "strand": None if genes.strand is None else _only_signs(genes.strand.take(rows)),
            "from_probes": isinstance(self.genes, Manifest),
        }
        return table_of(schemas.GENES, columns)

    def annotate(self, cpgs: pa.Table) -> pa.Table:
        """`schemas.CPG_ANNOTATIONS` for these rows of a methylation index."""
        ids = column_of(cpgs, "cpg_id")
        columns = dict.fromkeys(schemas.CPG_ANNOTATIONS.names)
        listed = self.manifest.at(ids) if self.manifest else None
        if listed:
            # For other cytosines, a manifest's position and strand follow other rules.
            sides = listed.sides * pc.starts_with(ids, "cg").to_numpy(zero_copy_only=False)
            for name, codes in (("probe_side", sides), ("probe_design", listed.designs)):
                columns[name] = pa.array(codes, mask=codes == 0)
        if listed and "island_relation" in listed.annotations:
            columns["island_relation"] = _joined(*listed.labels("island_relation"), len(ids))
        if isinstance(self.genes, Manifest):
            own = listed if listed and self.genes is self.manifest else self.genes.at(ids)
            columns["gene"] = _joined(*own.labels("genes"), len(ids))
        elif self.genes is not None:
            places = self.genome.places(cpgs["chrom"], cpgs["pos"].to_numpy())
            columns["gene"], columns["gene_strand"] = self._genes_at(places)
        return table_of(schemas.CPG_ANNOTATIONS, columns | {"cpg_id": ids})

    def _genes_at(self, places: np.ndarray) -> tuple[pa.Array, pa.Array]:
        """Each place's genes, and their strand if they have the same one."""
        spans, order = self.spans, np.argsort(places, kind="stable")
        strand = column_of(spans, "strand").fill_null(".").to_numpy(zero_copy_only=False)
        low = np.maximum(spans["start"].to_numpy() - PROMOTER * (strand != "-"), 0)
        high = spans["end"].to_numpy() + PROMOTER * (strand != "+")
        bounds = (self.genome.places(spans["chrom"], pos) for pos in (low, high))
        span, at = ranges(*between(places[order], *bounds))
        found = []
        for words in (spans["gene"].to_numpy(), strand):
            labels, codes = np.unique(words.astype(str), return_inverse=True)
            pairs = np.unique(order[at] * len(labels) + codes[span])
            found.append(_joined(*np.divmod(pairs, len(labels)), labels.tolist(), len(places)))
        return found[0], _only_signs(found[1])


def _only_signs(strand: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(strand, pa.array(["+", "-"])), strand, None)


def _joined(rows: np.ndarray, codes: np.ndarray, labels: list[str], n_rows: int) -> pa.Array:
    """Each row's labels with semicolons between, or null. `rows` ascend."""
    starts = np.searchsorted(rows, np.arange(n_rows + 1)).astype(np.int32)
    lists = pa.ListArray.from_arrays(starts, pa.array(labels, pa.string()).take(codes))
    return pc.if_else(np.diff(starts) > 0, pc.binary_join(lists, ";"), None)
