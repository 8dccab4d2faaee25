"""One key for the many spellings of a chromosome's name."""

_SYNONYMS = {"23": "X", "24": "Y", "26": "MT", "M": "MT"}


def contig_key(name: str) -> str:
    """The name without `chr`, in capitals, with PLINK's numbers for X, Y and MT spelled out."""
    key = name.strip().upper().removeprefix("CHR")
    # pandas writes an integer column that has gaps as 22.0; some tools pad to 01.
    number = key.removesuffix(".0")
    if number.isascii() and number.isdigit():
        key = number.lstrip("0") or "0"
    return _SYNONYMS.get(key, key)
