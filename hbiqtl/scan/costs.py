"""What a scan costs, from the benchmarks in docs/performance.md. Good to a factor of about two."""

from typing import NamedTuple

START_SECONDS = 3.0
USUAL_KEPT_SHARE = 0.03
"""With real LD, and a meQTL at half of the CpGs."""


class Size(NamedTuple):
    samples: int
    types: int
    cpgs: float
    records: float
    """Genotype records read, whether or not they pass the filters."""
    pairs: float


def scan_seconds(size: Size, keep_p: float = 0, published: bool = False) -> float:
    """CPU seconds. The constants are per sample, or per sample and type."""
    per_sample = (
        size.records * 10e-9
        + size.cpgs * (20e-9 + 6e-9 * size.types)
        + size.pairs * (size.types + 1) * 20e-12
        + size.pairs * USUAL_KEPT_SHARE * size.types * 2e-9
    )
    fitted = size.pairs if published else size.pairs * keep_p
    each_fitted = size.samples * size.types * 60e-12 + size.types**2 * 8e-9
    return per_sample * size.samples + fitted * each_fitted + size.pairs * keep_p * 0.6e-6


def trans_seconds(samples: int, cpgs: float, variants: float) -> float:
    """CPU seconds, where six variants share a tag, as in Europeans."""
    return samples * (variants * 40e-9 + cpgs * 100e-9 + cpgs * variants * 1.2e-12)


def result_bytes(size: Size, keep_p: float = 0) -> float:
    """With the tables of `call`."""
    pair, evidence = 33 + 6 * size.types, 1.4 * size.types * (size.types + 3)
    usual = size.pairs * USUAL_KEPT_SHARE * (pair + evidence + 100 + 27 * size.types)
    return usual + size.pairs * keep_p * pair + size.cpgs * (pair + 100) + size.records * 20


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
