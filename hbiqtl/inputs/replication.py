"""A second study's table of pairs: a row or a pair of columns for each cell type, or no types."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import special

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.genome.places import RunVariants
from hbiqtl.inputs.fields import column_key
from hbiqtl.inputs.probes import ProbeIndex
from hbiqtl.inputs.summary_statistics import VARIANT_ROLES, RoleColumns
from hbiqtl.inputs.tables import map_labels, stream_table
from hbiqtl.inputs.variant_matcher import Matcher

ROLES = ("cpg", "cell_type", *VARIANT_ROLES, "beta", "se", "p")
_TYPED_EFFECT = re.compile("(?:ls_)?beta_(.+)", re.IGNORECASE)
ESTIMATES = np.dtype(
    [("cpg", "i4"), ("category", "i2"), ("variant", "i4"), ("beta", "f8"), ("p", "f8")]
)


class ReplicationTable:
    def __init__(
        self, path: Path, given: Mapping[str, str], match: str | None, their_types: Sequence[str]
    ) -> None:
        """their_types: the table's name for each of our categories."""
        self.path, self._types = path, [column_key(name) for name in their_types]
        columns = self._columns = RoleColumns(stream_table(path), given, ROLES, "--column")
        columns.offer("cpg", "cpg_id", "cpg", "probe", "probe_id", "phenotype_id", "ilmnid")
        columns.offer("cell_type", "cell_type", "celltype")
        columns.require("cpg")
        self.match = match or ("position" if columns.has_positions() else "id")
        self._text, self._numbers = columns.variant_roles(self.match)
        self.counts: Counter[str] = Counter()
        self.doubtful_strand = False
        self.types_found: set[str] = set()
        """The cell types that the table has, as far as it was read. Empty if it has none."""
        self._roles = {} if "beta" in given else self._columns_by_type()
        self._by_row = not self._roles and "cell_type" in columns.at
        if not self._roles:
            if "beta" not in columns.at and self.types_found:
                raise self.no_shared_type(their_types)
            spread = (
                "se" if "se" in given or ("se" in columns.at and "p" not in columns.at) else "p"
            )
            columns.require("beta", spread)
            self._roles = dict.fromkeys(range(len(their_types)), ("beta", spread))
            self.types_found.clear()

    def _columns_by_type(self) -> dict[int, tuple[str, str]]:
        """Roles for beta_<T> with p_<T> or se_<T>, or for a dense export's ls_, by our category."""
        columns, roles = self._columns, {}
        names = columns.table.columns
        self.types_found = {found[1] for name in names if (found := _TYPED_EFFECT.fullmatch(name))}
        for category, name in enumerate(self._types):
            for role in ("beta", "p", "se"):
                columns.offer(f"{role}_{name}", f"ls_{role}_{name}", f"{role}_{name}")
            spread = next((r for r in (f"p_{name}", f"se_{name}") if r in columns.at), None)
            if f"beta_{name}" in columns.at and spread:
                roles[category] = f"beta_{name}", spread
        return roles

    def categories(self) -> list[int]:
        """Those of ours that the table covers; for a column of types, once it has been read."""
        found = {column_key(name) for name in self.types_found}
        return [c for c in self._roles if not self._by_row or self._types[c] in found]

    def no_shared_type(self, their_types: Sequence[str]) -> InputError:
        return InputError(
            f"{self.path}: has effects and p-values for none of {examples(their_types, 21)}; its "
            f"cell types are {examples(sorted(self.types_found), 20)}. Pair them with --type-map."
        )

    def estimates(self, cpgs: pa.Array, tested: RunVariants) -> Iterator[np.ndarray]:
        """ESTIMATES, per our ALT allele, of the tested variants at `cpgs`."""
        probes, matcher = ProbeIndex(cpgs), Matcher(tested, self.match, self.path)
        text = ["cpg", *self._text, *["cell_type"] * self._by_row]
        numbers = [*self._numbers, *{role for roles in self._roles.values() for role in roles}]
        for block in self._columns.blocks(text, numbers):
            ids = block["cpg"].dictionary_encode()
            cpg = probes.find(ids.dictionary)[ids.indices.to_numpy()]
            self.counts.update(rows=len(block), other_cpg=int((cpg < 0).sum()))
            if self._by_row:
                self.types_found.update(block["cell_type"].unique().to_pylist())
            block, cpg = block.filter(cpg >= 0), cpg[cpg >= 0]
            variant, sign = matcher.find(block, repeats=True)
            for category, rows in self._rows_by_category(block, variant >= 0):
                beta, p = self._values(block, *self._roles[category])
                usable = np.isfinite(beta) & ~np.isnan(p)
                self.counts["no_estimate"] += int((rows & ~usable).sum())
                rows = rows & usable
                kept = cpg[rows], np.full(rows.sum(), category), variant[rows], (beta * sign)[rows]
                yield np.rec.fromarrays([*kept, p[rows]], dtype=ESTIMATES)
        self.counts.update({reason: int(count) for reason, count in matcher.counts.items()})
        self.doubtful_strand = matcher.doubts_strand()
        if self.counts["rows"] > self.counts["other_cpg"]:
            matcher.require_overlap()
            self._columns.require_known_signs(matcher.counts)

    def _rows_by_category(
        self, block: pa.RecordBatch, matched: np.ndarray
    ) -> list[tuple[int, np.ndarray]]:
        """The matched rows of each. Those of other cell types are counted."""
        if not self._by_row:
            return [(category, matched) for category in self._roles]
        codes = {name: code for code, name in enumerate(self._types)}
        types = map_labels(block["cell_type"], lambda name: codes.get(column_key(name), -1), int)
        self.counts["other_cell_type"] += int((matched & (types < 0)).sum())
        return [(c, matched & (types == codes[self._types[c]])) for c in self._roles]

    def _values(self, block: pa.RecordBatch, effect: str, spread: str) -> tuple[np.ndarray, ...]:
        beta, values = block[effect].to_numpy(), block[spread].to_numpy()
        if spread.startswith("se"):
            return beta, normal_p(beta, values)
        for value in values[(values < 0) | (values > 1)][:1]:
            name = shown(self._columns.name(spread))
            raise InputError(f"{self.path}: {value:g} in {name} is not a p-value.")
        return beta, values


def normal_p(beta: np.ndarray, se: np.ndarray) -> np.ndarray:
    """Two-sided; NaN without a positive error."""
    return 2 * special.ndtr(-np.abs(beta) / np.where(se > 0, se, np.nan))
