"""GMT files: a set a line, as its name, a description and its genes."""

import re
from dataclasses import dataclass
from pathlib import Path

from hbiqtl.errors import InputError, shown
from hbiqtl.inputs import files
from hbiqtl.inputs.delimited import records, split
from hbiqtl.inputs.fields import first_repeat

# Enrichr writes a weight after each gene.
_WEIGHT = re.compile(r",\d+(\.\d+)?$")


@dataclass(frozen=True)
class GeneSet:
    name: str
    description: str
    genes: frozenset[str]


def read_gene_sets(path: Path) -> list[GeneSet]:
    """Lines differ in length, so this is no table; the format's separator is the tab."""
    numbered = records(files.lines(path))
    lines = [(number, line) for number, line in numbered if line.strip() and line[0] != "#"]
    sets = []
    for number, line in lines:
        cells = split(line, "\t")
        if cells is None or len(cells) < 2:
            raise InputError(
                f"{path}, line {number}: a GMT line has a name, a description and genes, with "
                f"tabs between them; this one is {shown(line.strip())}."
            )
        genes = frozenset(_WEIGHT.sub("", gene) for gene in cells[2:] if gene)
        sets.append(GeneSet(cells[0], cells[1], genes))
    sets = list(dict.fromkeys(sets))
    if not any(one.genes for one in sets):
        raise InputError(f"{path}: holds no gene sets.")
    # Two sets may share a name if their descriptions, often accessions, tell them apart.
    if repeat := first_repeat(f"{one.name} ({one.description})" for one in sets):
        raise InputError(f"{path}: the set {shown(repeat)} is given twice, with other genes.")
    return sets
