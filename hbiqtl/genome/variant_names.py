"""A variant as a user names it: by its ID, as chrom:pos, or as chrom:pos:ref:alt."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from hbiqtl.genome.contigs import contig_key

# The names of contigs, and symbolic alleles, may hold colons of their own.
_PLACE = re.compile(r"(.+?):([0-9][0-9,]{0,17})(?::([A-Za-z]+):(.+))?")


class VariantNames:
    def __init__(self, names: Iterable[str], autosomes: int) -> None:
        self.ids, self._autosomes = set(names), autosomes
        self._places = {
            (contig_key(found[1], autosomes), int(found[2].replace(",", "")), found[3], found[4])
            for found in filter(None, map(_PLACE.fullmatch, map(str.upper, self.ids)))
        }
        self.positions = {pos for _, pos, *_ in self._places}

    def __contains__(self, variant: Mapping[str, Any]) -> bool:
        """variant: its variant_id, chrom, pos, ref and alt."""
        place = contig_key(variant["chrom"], self._autosomes), variant["pos"]
        return (
            variant["variant_id"] in self.ids
            or (*place, None, None) in self._places
            or (*place, variant["ref"].upper(), variant["alt"].upper()) in self._places
        )
