"""Positions and alleles that are written into variants' IDs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPELLINGS = (
    *("1:123", "chr1:123:SNP", "1:123:A:G", "1:123_A/G", "1-123-A-G"),
    *("chr1_123_A_G_b38", "1:123A>G", "1:123[b37]A,G"),
)
_ALLELE = "[ACGTN]+|[ID]"
_ID = (
    r"(?i)^(?:chr)?(?P<chrom>\d{1,2}|XY?|Y|MT?|PAR[12])[:_-](?P<pos>\d{1,9})(?:\[\w+\])?"
    rf"(?:[:_-]?(?P<first>{_ALLELE})[:_/,>-](?P<second>{_ALLELE}))?(?:[:_;-].*)?$"
)


def parse_ids(ids: pa.Array) -> dict[str, pa.Array]:
    """chrom, pos, and the first and second allele: empty, or NaN, where an ID does not say."""
    found = pc.extract_regex(ids, _ID)
    parts = {name: pc.struct_field(found, name) for name in ("chrom", "first", "second")}
    pos = pc.struct_field(found, "pos").cast(pa.float64()).fill_null(np.nan)
    return {name: part.fill_null("") for name, part in parts.items()} | {"pos": pos}


def any_holds(ids: list[str], part: str) -> bool:
    """part: chrom, first or second."""
    return any(parse_ids(pa.array(ids, pa.string()))[part].to_pylist())
