"""Which CpGs are tested, and runs of them along one contig."""

import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.dataset.methylation import Survey
from hbiqtl.genome.places import Genome
from hbiqtl.inputs.probe_mask import read_probe_mask
from hbiqtl.inputs.probes import base_ids
from hbiqtl.settings.common import MethylationOptions, parse_region

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cpgs:
    """CpGs of one contig, sorted by position."""

    contig: str
    ids: pa.Array
    pos: np.ndarray
    row: np.ndarray
    """Where their values lie in the methylation cache."""
    segment: np.ndarray | None = None
    """Which of the dataset's local covariates apply, if it has any."""

    @classmethod
    def by_contig(cls, index: pa.Table) -> Iterator["Cpgs"]:
        """Split rows of a methylation index, in its order, that all have a position."""
        runs = pc.run_end_encode(index["contig"].combine_chunks())
        bounds = pairwise([0, *runs.run_ends.to_pylist()])
        for contig, (start, stop) in zip(runs.values.to_pylist(), bounds, strict=True):
            rows = index.slice(start, stop - start)
            ids = rows["cpg_id"].combine_chunks()
            segment = rows["segment"].to_numpy() if "segment" in rows.column_names else None
            yield cls(contig, ids, rows["pos"].to_numpy(), rows["row"].to_numpy(), segment)

    def __len__(self) -> int:
        return len(self.pos)

    def __getitem__(self, span: slice) -> "Cpgs":
        segment = None if self.segment is None else self.segment[span]
        return Cpgs(self.contig, self.ids[span], self.pos[span], self.row[span], segment)


def named(index: pa.Table, ids: Collection[str]) -> np.ndarray:
    """Which rows have one of these IDs, with or without an EPICv2 suffix."""
    own, wanted = index["cpg_id"].combine_chunks(), pa.array(list(ids), pa.string())
    return _mask(pc.or_(pc.is_in(own, wanted), pc.is_in(base_ids(own), wanted)))


def unnamed(index: pa.Table, ids: Iterable[str]) -> list[str]:
    """Those of these IDs that `named` finds no row for. index: at least the rows that it found."""
    own = index["cpg_id"].combine_chunks()
    known = {*own.to_pylist(), *base_ids(own).to_pylist()}
    return [name for name in dict.fromkeys(ids) if name not in known]


def in_region(index: pa.Table, region: str, autosomes: int) -> np.ndarray:
    contig, start, end = parse_region(region)
    pos = Genome([contig], autosomes).places(index["chrom"], index["pos"].fill_null(-1).to_numpy())
    return (pos >= start) & (pos <= end)


def reasons_to_skip(
    methylation: Survey, options: MethylationOptions, contigs: Collection[str]
) -> dict[str, np.ndarray]:
    """A mask over the index for each status, in order of precedence."""
    index, reasons = methylation.index, {}
    if options.exclude_probes:
        reasons["excluded"] = named(index, read_probe_mask(options.exclude_probes))
        if not reasons["excluded"].any():
            log.warning(
                "%s: it masks none of the %s CpGs read, so none is left out",
                options.exclude_probes,
                f"{len(index):,}",
            )
    missing_share = index["n_missing"].to_numpy() / methylation.n_samples
    return reasons | {
        "no_position": _mask(index["contig"].is_null()),
        "contig_absent": ~on_contigs(index, contigs),
        "too_many_missing": missing_share > options.max_missing_methylation,
        "constant": _mask(index["constant"]),
    }


def on_contigs(index: pa.Table, contigs: Collection[str]) -> np.ndarray:
    return _mask(pc.is_in(index["contig"], pa.array(list(contigs), pa.string())))


def _mask(flags: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)
