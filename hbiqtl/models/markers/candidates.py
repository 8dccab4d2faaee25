"""The models that compete for each CpG: sets of cell types that stand out from the rest."""

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np

from hbiqtl.errors import InputError
from hbiqtl.models.lineage import Lineage

NULL, ALL, OFF_LINEAGE = "null", "all", "off_lineage"
MAX_TYPES = 20
MAX_TYPES_FOR_EVERY_SET = 8


@dataclass(frozen=True)
class Candidates:
    cell_types: tuple[str, ...]
    names: tuple[str, ...]
    """`null`, `all`, one for each clade, and then `off_lineage` if it has any sets."""
    members: tuple[tuple[int, ...], ...]
    """Per model but `off_lineage`, the types that stand out. The rest are its reference."""
    off_lineage: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, lineage: Lineage, with_off_lineage: bool) -> "Candidates":
        types = lineage.leaves
        if not 2 <= len(types) <= MAX_TYPES:
            raise InputError(f"markers need 2 to {MAX_TYPES} cell types, not {len(types)}.")
        _require_distinct([NULL, ALL, OFF_LINEAGE, *(name for name, _ in lineage.clades())])
        everyone = tuple(range(len(types)))
        named = {(): NULL, everyone: ALL}
        for name, leaves in lineage.clades():
            # Against a reference of one type, every type has its own mean, which is `all`.
            if len(leaves) < len(types) - 1:
                named.setdefault(tuple(map(types.index, leaves)), name)
        largest = len(types) - 2 if len(types) <= MAX_TYPES_FOR_EVERY_SET else 2
        sets = (s for size in range(2, largest + 1) for s in itertools.combinations(everyone, size))
        others = tuple(s for s in sets if with_off_lineage and s not in named)
        names = (*named.values(), OFF_LINEAGE) if others else tuple(named.values())
        return cls(types, names, tuple(named), others)

    @property
    def panels(self) -> range:
        """The models that have markers: all but `null` and `off_lineage`."""
        return range(1, len(self.members))

    def reference(self, model: int) -> list[int]:
        return [j for j in range(len(self.cell_types)) if j not in self.members[model]]

    def blocks(self, model: int) -> np.ndarray:
        """(blocks of one mean, types): 1 where the type is in it. Any reference comes last."""
        identity, reference = np.eye(len(self.cell_types)), self.reference(model)
        own = identity[list(self.members[model])]
        return np.vstack([own, identity[reference].sum(axis=0)]) if reference else own


def _require_distinct(names: list[str]) -> None:
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"two models would be called {name!r}; rename that cell type or clade.")
