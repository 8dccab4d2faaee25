"""Dosages from the GT, DS and GP of any record, through cyvcf2."""

import functools
import os
from typing import Any

import cyvcf2
import numpy as np

from hbiqtl.accelerate import kernel
from hbiqtl.inputs.genotypes.calls import (
    BARE_DOSAGE,
    DIPLOID,
    HAPLOID_CALL,
    HAPLOID_DOSAGE,
    POLYPLOID,
    Calls,
)

# Our own header, as files declare these fields in many ways, or not at all.
_HEADER = """##fileformat=VCFv4.4
##contig=<ID=1>
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DS,Number=.,Type=Float,Description="">
##FORMAT=<ID=GP,Number=.,Type=Float,Description="">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"""
_MISSING_ALLELE = -1


def parse(line: bytes, n_samples: int) -> cyvcf2.Variant:
    """The samples of a VCF line, as a record."""
    cells = line.rstrip(b"\t\r\n").split(b"\t", 8)[-1]
    # htslib passes over surplus columns, and stops at a zero byte, without complaint.
    if cells.count(b"\t") != n_samples or b"\0" in cells:
        raise ValueError("it has too few or too many")
    text = cells.decode("ascii", "replace")
    return _parser(n_samples).variant_from_string(f"1\t1\t.\tA\tC\t.\t.\t.\t{text}")


@functools.cache
def _parser(n_samples: int) -> Any:
    samples = "\t".join(map(str, range(n_samples)))
    return cyvcf2.Writer.from_string(os.devnull, f"{_HEADER}{samples}\n")


def decode(
    record: cyvcf2.Variant, fields: tuple[str, ...], columns: np.ndarray, calls: Calls, row: int
) -> None:
    """Fill a row from the first of `fields` that the record has. GT stands in for its gaps."""
    allele, n_alts = calls.alleles.number[row], calls.alleles.n_alts[row]
    values, ploidy, present = calls.values[row], calls.ploidy[row], record.FORMAT
    if "GT" in present:
        if not _count(record.genotype.array(), columns, allele, n_alts, values, ploidy):
            raise ValueError("a call names an allele that it does not list")
    else:
        values[:], ploidy[:] = np.nan, BARE_DOSAGE
    field = next((name for name in fields if name in present), "GT")
    if field == "GT":
        return
    if (numbers := record.format(field, "Float")) is None:
        # A BCF may hold the field as whole numbers or as text.
        line = str(record).encode()
        numbers = parse(line, line.count(b"\t") - 8).format(field, "Float")
    if numbers is not None:
        _overlay(numbers, field == "GP", columns, allele, n_alts, values, ploidy)


@kernel
def _count(
    calls: np.ndarray,
    columns: np.ndarray,
    allele: int,
    n_alts: int,
    values: np.ndarray,
    ploidy: np.ndarray,
) -> bool:
    """calls: (samples, alleles and the phase), padded below _MISSING_ALLELE. False if invalid."""
    for slot in range(len(columns)):
        copies = length = missing = 0
        for place in range(calls.shape[1] - 1):
            call = calls[columns[slot], place]
            if call > n_alts:
                return False
            copies += call == allele
            length += call >= _MISSING_ALLELE
            missing += call == _MISSING_ALLELE
        values[slot] = copies * (3 - length) if 0 < length <= 2 and not missing else np.nan
        # A lone dot is also how a diploid's missing call may be written.
        if length <= 1:
            ploidy[slot] = HAPLOID_CALL if length > missing else BARE_DOSAGE
        else:
            ploidy[slot] = DIPLOID if length == 2 else POLYPLOID
    return True


@kernel
def _overlay(
    numbers: np.ndarray,
    are_probabilities: bool,
    columns: np.ndarray,
    allele: int,
    n_alts: int,
    values: np.ndarray,
    ploidy: np.ndarray,
) -> None:
    """Put DS or GP in place of the calls, where it is valid. numbers: (samples, values)."""
    for slot in range(len(columns)):
        if ploidy[slot] == POLYPLOID:
            continue
        cell = numbers[columns[slot]]
        total = expected = 0.0
        count = low = high = 0
        # The specification orders genotypes as 0/0, 0/1, 1/1, 0/2 and so on.
        for value in cell:
            if not np.isnan(value):
                count += 1
                total += value
                expected += value * ((low == allele) + (high == allele))
                low, high = (0, high + 1) if low == high else (low + 1, high)
        if not are_probabilities:
            if count == n_alts:
                values[slot] = cell[allele - 1]
                ploidy[slot] = HAPLOID_DOSAGE if ploidy[slot] == HAPLOID_CALL else ploidy[slot]
        elif 0.9 <= total <= 1.1 and count == n_alts + 1:
            values[slot], ploidy[slot] = 2 * cell[allele] / total, HAPLOID_CALL
        elif 0.9 <= total <= 1.1 and low == 0 and high == n_alts + 1:
            values[slot], ploidy[slot] = expected / total, DIPLOID
