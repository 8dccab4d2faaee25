"""One key for the many spellings of a chromosome's name.

PLINK numbers X, Y, XY and MT after the autosomes, so 23 is X in people, but an autosome in cattle.
A study's genotypes settle which it is, and its other files follow them.
"""

from collections.abc import Container, Iterable

HUMAN_AUTOSOMES = 22
MAX_AUTOSOMES = 95
"""PLINK's limit. Larger numbers are those of scaffolds."""
PARTLY_HAPLOID = ("X", "Y", "MT", "Z", "W")
# PLINK names the ends of X apart, though their positions are on X.
_SYNONYMS = {"M": "MT", "XY": "X", "PAR1": "X", "PAR2": "X"}
_AFTER_AUTOSOMES = {1: "X", 2: "Y", 3: "X", 4: "MT"}


def contig_key(name: str, autosomes: int = HUMAN_AUTOSOMES) -> str:
    """The name without `chr`, in capitals, with the numbers after the autosomes spelled out."""
    key = name.strip().upper().removeprefix("CHR")
    # pandas writes an integer column that has gaps as 22.0; some tools pad to 01.
    number = key.removesuffix(".0")
    if number.isascii() and number.isdigit():
        return _AFTER_AUTOSOMES.get(int(number) - autosomes, str(int(number)))
    return _SYNONYMS.get(key, key)


def count_autosomes(names: Iterable[str]) -> int:
    """For the contigs of one file: MAX_AUTOSOMES if they cannot be a person's."""
    keys = {contig_key(name, MAX_AUTOSOMES) for name in names}
    has_both = {"23", "X"} <= keys or {"24", "Y"} <= keys or {"26", "MT"} <= keys
    return MAX_AUTOSOMES if has_both or _goes_beyond(keys, 26) else HUMAN_AUTOSOMES


def _goes_beyond(keys: Container[str], number: int) -> bool:
    return any(str(above) in keys for above in range(number + 1, MAX_AUTOSOMES + 1))


def natural_order(key: str) -> tuple[bool, str]:
    """Sorts contigs' keys: the numbers first, by size."""
    return not key.isdecimal(), key.zfill(20)
