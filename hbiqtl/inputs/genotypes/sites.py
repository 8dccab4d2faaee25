"""A VCF or BCF file's sites, in one pass. It needs neither an index nor samples."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.genome.contigs import HUMAN_AUTOSOMES, contig_key
from hbiqtl.inputs.genotypes.calls import HAPLOID_DOSAGE, Alleles, Calls, Record, batches
from hbiqtl.inputs.genotypes.files import variant_file
from hbiqtl.inputs.genotypes.filters import PASSED
from hbiqtl.inputs.genotypes.htslib import VariantFile


@dataclass(frozen=True)
class SiteBatch:
    """Some sites of one contig, in the file's order, with a row for each ALT."""

    contig: str
    """The contig's key."""
    pos: np.ndarray
    ref: pa.Array
    alt: pa.Array
    af: np.ndarray
    """The ALT's frequency from AF, else AC and AN, else the genotypes; NaN if there are none."""


def iter_sites(path: Path, autosomes: int = HUMAN_AUTOSOMES) -> Iterator[SiteBatch]:
    file = variant_file(path)
    for batch in batches(file.all_records(), len(file.samples)):
        by_contig = defaultdict(list)
        for contig, record in batch:
            by_contig[contig].append(record)
        for contig, records in by_contig.items():
            alleles = file.alleles(contig, records)
            ref, alt = alleles.labels["REF"], alleles.labels["ALT"]
            af = _frequencies(file, contig, records, alleles)
            yield SiteBatch(contig_key(contig, autosomes), alleles.pos, ref, alt, af)


def _frequencies(
    file: VariantFile, contig: str, records: list[Record], alleles: Alleles
) -> np.ndarray:
    af = alleles.numbers("AF", shared=False)
    with np.errstate(divide="ignore", invalid="ignore"):
        if np.isnan(af).any():
            counted = alleles.numbers("AC", shared=False) / alleles.numbers("AN", shared=True)
            af = np.where(np.isnan(af), counted, af)
        # INFO values are single precision; unrounded, AF=0.01 would fall short of a bound of 0.01.
        af = af.astype(np.float64).round(7)
        if file.samples and (unknown := np.isnan(af)).any():
            calls = Calls.blank(alleles, np.where(unknown, PASSED, 0), len(file.samples))
            file.decode(contig, records, "auto", np.arange(len(file.samples), dtype="u4"), calls)
            values, halved = calls.values[unknown], calls.ploidy[unknown] == HAPLOID_DOSAGE
            values[halved] = np.minimum(2 * values[halved], 2)
            af[unknown] = np.nansum(values, 1, float) / (2 * (~np.isnan(values)).sum(1))
    return af
