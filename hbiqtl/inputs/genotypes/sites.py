"""A VCF or BCF file's sites, in one pass. It needs neither an index nor samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.genome.contigs import contig_key
from hbiqtl.inputs.genotypes.filters import apply_filters
from hbiqtl.inputs.genotypes.records import FIELDS, Alleles, RecordFile
from hbiqtl.settings.common import VariantFilters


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


def iter_sites(path: Path) -> Iterator[SiteBatch]:
    file = RecordFile.open(path)
    for records in file.all_records():
        alleles = file.alleles(records)
        af, contigs = _frequencies(file, alleles), records.contig[alleles.record]
        for number, name in enumerate(records.names):
            rows = np.flatnonzero(contigs == number)
            ref, alt = (alleles.labels.take(pa.array(3 * rows + column)) for column in (1, 2))
            yield SiteBatch(contig_key(name), records.pos[alleles.record[rows]], ref, alt, af[rows])


def _frequencies(file: RecordFile, alleles: Alleles) -> np.ndarray:
    # INFO values are single precision; unrounded, AF=0.01 would fall short of a bound of 0.01.
    af = alleles.frequency.astype(np.float64).round(7)
    unknown = np.isnan(af)
    if file.header.samples and unknown.any():
        columns = np.arange(len(file.header.samples), dtype=np.uint32)
        values, haploid = file.decode(alleles, unknown, FIELDS, columns)
        af[unknown] = apply_filters(values, haploid, unknown, VariantFilters(hwe=0))[1][unknown]
    return af
