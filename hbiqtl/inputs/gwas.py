"""A trait's GWAS, lined up with the variants that a run tested."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError
from hbiqtl.genome.places import RunVariants
from hbiqtl.inputs.gwas_files import GwasTable, GwasVcf, open_gwas
from hbiqtl.inputs.summary_statistics import BLOCK_ROWS
from hbiqtl.inputs.variant_matcher import Matcher

QUANTITATIVE_SD, BINARY_SD = 0.15, 0.2


@dataclass(frozen=True)
class Trait:
    name: str
    files: tuple[Path, ...]
    """Several where a GWAS is split by chromosome."""
    columns: dict[str, str] = field(default_factory=dict)
    """By role, where the user named them."""
    match: str = "position"
    binary: bool = False
    prior_sd: float | None = None
    assumes_sd_units: bool = False
    """The prior is the default for a quantitative trait."""

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"files": [str(path.absolute()) for path in self.files]}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Trait":
        """Keys that are no fields, such as a record's counts, are ignored."""
        own = {one.name: values[one.name] for one in dataclasses.fields(cls)}
        own["files"] = tuple(map(Path, own["files"]))
        return cls(**own)

    def open(self, path: Path) -> GwasTable | GwasVcf:
        return open_gwas(path, self.columns, self.match)

    def settled(self) -> "Trait":
        """Check the headers, and let them decide what the user left open."""
        binary = any([self.binary, *(self.open(path).binary for path in self.files)])
        default = BINARY_SD if binary else QUANTITATIVE_SD
        return dataclasses.replace(
            self,
            binary=binary,
            prior_sd=self.prior_sd or default,
            assumes_sd_units=not binary and self.prior_sd is None,
        )


class Aligned(NamedTuple):
    """One entry a tested variant, per ALT allele, and NaN where the GWAS gives nothing."""

    beta: np.ndarray
    se: np.ndarray
    counts: dict[str, int]
    doubtful_strand: bool
    """The signs of A/T and C/G variants cannot be trusted."""


def align(trait: Trait, tested: RunVariants) -> Aligned:
    """Read a trait once, keeping only what the run tested. Memory follows the run, not the GWAS."""
    beta, se = np.full((2, len(tested)), np.nan)
    conflicting = np.zeros(len(tested), bool)
    counts: Counter[str] = Counter()
    matcher = Matcher(tested, trait.match, trait.files[0])
    for path in trait.files:
        file = trait.open(path)
        for block in _usable(file, counts):
            index, sign = matcher.find(block)
            found = index >= 0
            index, errors = index[found], block["se"].to_numpy()[found]
            effects = (block["beta"].to_numpy() * sign)[found]
            new = np.isnan(se[index])
            beta[index[new]], se[index[new]] = effects[new], errors[new]
            conflicting[index[(beta[index] != effects) | (se[index] != errors)]] = True
    if counts["rows"] == counts["other_test"]:
        what = "no row whose TEST is ADD, DOM or REC" if counts["rows"] else "no rows"
        raise InputError(f"{trait.files[0]}: has {what}.")
    if counts["rows"] == counts["other_test"] + counts["failed_filter"] + counts["no_estimate"]:
        raise InputError(
            f"{trait.files[0]}: none of its {counts['rows']:,} rows has a variant's effect with a "
            "positive standard error. To work errors out from p, give --gwas-column p=COLUMN."
        )
    matcher.require_overlap()
    file.require_known_signs(matcher.counts)
    # No row of a variant that is listed twice with different estimates has the better claim.
    beta[conflicting] = se[conflicting] = np.nan
    used = int(np.count_nonzero(se > 0))
    counts.update(matcher.counts)
    counts.update(repeated=counts.pop("matched") - used, used=used)
    return Aligned(beta, se, {why: int(n) for why, n in counts.items()}, matcher.doubts_strand())


def check_start(trait: Trait, tested: RunVariants) -> None:
    """Refuse a wrong genome build, or unclear signs, at once if the first rows show it."""
    matcher = Matcher(tested, trait.match, trait.files[0])
    file = trait.open(trait.files[0])
    for block in _usable(file, Counter(), rows=1):
        matcher.find(block)
        break
    if matcher.comparable() >= 1000:
        matcher.require_overlap(least=0.005)
        file.require_known_signs(matcher.counts)


def _usable(
    file: GwasTable | GwasVcf, counts: Counter[str], rows: int = BLOCK_ROWS
) -> Iterator[pa.RecordBatch]:
    """The rows with an estimate. The rest are added to `counts`."""
    for block in file.blocks(counts, rows):
        beta, se = block["beta"].to_numpy(), block["se"].to_numpy()
        usable = np.isfinite(beta) & np.isfinite(se) & (se > 0)
        counts.update(no_estimate=(~usable).sum())
        yield block if usable.all() else block.filter(usable)
