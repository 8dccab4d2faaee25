"""Which CpGs a scan takes on, and why it leaves the others."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.cpgs import Cpgs, in_region, named, reasons_to_skip, unnamed
from hbiqtl.dataset.inspection import Inspection
from hbiqtl.dataset.methylation import Survey
from hbiqtl.errors import InputError, examples
from hbiqtl.inputs.genotypes import GenotypeFiles, Genotypes
from hbiqtl.inputs.local_covariates import LocalCovariates
from hbiqtl.settings.scan import Scan


@dataclass(frozen=True)
class Selection:
    path: Path
    genotype_contigs: list[str]
    planned: pa.Table
    skipped: pa.Table
    """Both are rows of the methylation index; these have a `status` too."""

    def skipped_counts(self) -> dict[str, int]:
        counts = self.skipped["status"].value_counts().to_pylist()
        return {row["values"]: row["counts"] for row in counts}

    def require_any(self) -> None:
        if len(self.planned):
            return
        counts = self.skipped_counts()
        detail = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        if "contig_absent" in counts:
            ours = self.skipped["chrom"].drop_null().unique().to_pylist()
            detail += (
                f"; its contigs are {examples(ours, 3)}, and the genotypes' are "
                f"{examples(self.genotype_contigs, 3)}"
            )
        raise InputError(f"{self.path}: no CpG is left to test ({detail}).")


def select_cpgs(
    inspection: Inspection, methylation: Survey, genotypes: Genotypes | GenotypeFiles
) -> Selection:
    contigs, methylation = genotypes.contigs, methylation.for_species(genotypes.autosomes)
    settings, index = inspection.settings, methylation.index
    reasons = {"not_selected": ~_asked_for(settings, index, genotypes.autosomes)}
    reasons |= reasons_to_skip(methylation, settings, contigs)
    if inspection.cohort.local is not None:
        placed = ~reasons["no_position"]
        reasons["no_local_covariates"] = _outside_segments(inspection.cohort.local, index, placed)
    reason = np.select(list(reasons.values()), range(len(reasons)), -1)
    statuses = pa.array(list(reasons)).take(reason[reason >= 0])
    skipped = index.filter(reason >= 0).append_column("status", statuses)
    return Selection(
        settings.methylation, list(contigs.values()), index.filter(reason < 0), skipped
    )


def _asked_for(settings: Scan, index: pa.Table, autosomes: int) -> np.ndarray:
    selected, wanted = np.ones(len(index), bool), settings.cpg_ids()
    if wanted:
        selected = named(index, wanted)
        if absent := unnamed(index.filter(selected), wanted):
            raise InputError(f"{settings.methylation}: no CpG is named {examples(absent)} (--cpg).")
    return selected & in_region(index, settings.region, autosomes) if settings.region else selected


def _outside_segments(local: LocalCovariates, index: pa.Table, placed: np.ndarray) -> np.ndarray:
    segments = [
        local.segment_of(run.contig, run.pos) for run in Cpgs.by_contig(index.filter(placed))
    ]
    outside = np.zeros(len(index), bool)
    outside[placed] = np.concatenate([[], *segments]) < 0
    return outside
