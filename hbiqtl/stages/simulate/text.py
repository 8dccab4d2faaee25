"""Genotypes and methylation as text. Each possible field is formatted once, and looked up."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from hbiqtl.models.simulation.genome import DOUBTS, Segment, SimulatedVariants, impute

DECIMALS = 5
BATCH_FIELDS = 250_000


def line(*cells: object) -> bytes:
    return ("\t".join(map(str, cells)) + "\n").encode()


def lines(template: str, *columns: Iterable[object]) -> bytes:
    """One line of `template`, a %-format, for each row of the columns."""
    plain = [column.tolist() if isinstance(column, np.ndarray) else column for column in columns]
    return "".join([template % row for row in zip(*plain, strict=True)]).encode()


def variant_ids(segment: Segment) -> np.ndarray:
    return np.array([f"snp{number + 1}" for number in segment.variants], object)


def vcf_header(segments: Sequence[Segment], samples: Sequence[str], imputed: bool) -> bytes:
    lengths = {segment.chrom: segment.start + segment.length for segment in segments}
    header = ["##fileformat=VCFv4.2", "##source=hbiqtl simulate"]
    header += [f"##contig=<ID={chrom},length={length}>" for chrom, length in lengths.items()]
    header.append('##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">')
    if imputed:
        header += [
            '##FORMAT=<ID=DS,Number=A,Type=Float,Description="Expected ALT alleles">',
            '##FORMAT=<ID=GP,Number=G,Type=Float,Description="Genotype probabilities">',
            '##INFO=<ID=R2,Number=1,Type=Float,Description="Imputation quality">',
        ]
    columns = ("#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT")
    return b"".join(map(line, header)) + line(*columns, *samples)


def vcf_records(
    rng: np.random.Generator,
    segment: Segment,
    variants: SimulatedVariants,
    haplotypes: np.ndarray,
    imputed: bool = False,
    missing: float = 0.0,
) -> Iterator[bytes]:
    sites = lines(
        f"{segment.chrom}\t%d\t%s\t%s\t%s\t.\tPASS\t\n",
        *(variants.pos, variant_ids(segment), variants.ref, variants.alt),
    ).splitlines()
    step = max(1, BATCH_FIELDS // haplotypes.shape[2])
    for first in range(0, len(sites), step):
        alleles, heads = haplotypes[first : first + step], sites[first : first + step]
        if imputed:
            levels, r2 = impute(rng, alleles)
            states = (2 * levels + alleles).astype(np.uint16)
            codes = states[:, 0] * (2 * len(DOUBTS)) + states[:, 1]
            heads = [b"%sR2=%.3f\tGT:DS:GP\t" % pair for pair in zip(heads, r2, strict=True)]
            yield _rows(rng, heads, _imputed_fields(), codes, missing)
        else:
            fields = np.array([b"0/0\t", b"0/1\t", b"1/1\t", b"./.\t"])
            heads = [head + b".\tGT\t" for head in heads]
            yield _rows(rng, heads, fields, alleles[:, 0] + alleles[:, 1], missing)


def matrix_rows(
    rng: np.random.Generator, heads: list[bytes], batches: Iterable[np.ndarray], missing: float
) -> Iterator[bytes]:
    first = 0
    for beta in batches:
        codes = np.rint(beta * 10**DECIMALS).astype(np.intp)
        yield _rows(rng, heads[first : first + len(beta)], _beta_fields(), codes, missing)
        first += len(beta)


def _rows(
    rng: np.random.Generator,
    heads: list[bytes],
    fields: np.ndarray,
    codes: np.ndarray,
    missing: float,
) -> bytes:
    """fields: NUL-padded texts that end in a tab; the last stands for a missing value."""
    gaps = rng.choice(codes.size, rng.binomial(codes.size, missing), replace=False, shuffle=False)
    codes.flat[gaps] = len(fields) - 1
    cells = fields.take(codes).view(f"S{fields.itemsize * codes.shape[1]}").ravel().tolist()
    text = b"".join([b"%s%s\n" % (head, row[:-1]) for head, row in zip(heads, cells, strict=True)])
    return text.translate(None, b"\0") if b"\0" in text else text


@functools.cache
def _beta_fields() -> np.ndarray:
    steps = 10**DECIMALS
    return np.array([b"%.*f\t" % (DECIMALS, i / steps) for i in range(steps + 1)] + [b"NA\t"])


@functools.cache
def _imputed_fields() -> np.ndarray:
    states = [(allele, abs(allele - doubt)) for doubt in DOUBTS for allele in (0, 1)]
    fields = []
    for (first, p), (second, q) in itertools.product(states, repeat=2):
        numbers = np.round([p + q, (1 - p) * (1 - q), p + q - 2 * p * q, p * q], 3)
        fields.append(b"%d|%d:%g:%g,%g,%g\t" % (first, second, *numbers))
    return np.array([*fields, b"./.:.:.\t"])
