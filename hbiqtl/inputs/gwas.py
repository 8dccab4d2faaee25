"""GWAS summary statistics as programs and catalogues write them, streamed."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from hbiqtl.errors import InputError
from hbiqtl.genome.places import RunVariants
from hbiqtl.inputs.summary_statistics import VARIANT_ROLES, Columns
from hbiqtl.inputs.tables import stream_table
from hbiqtl.inputs.variant_matcher import Matcher

ROLES = (*VARIANT_ROLES, "beta", "odds_ratio", "se", "p")
QUANTITATIVE_SD, BINARY_SD = 0.15, 0.2
# PLINK and REGENIE also write rows for covariates and for interactions.
_MAIN_EFFECT = re.compile(r"(ADD|DOM|REC)(-(?!INT).*)?", re.IGNORECASE)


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

    def settled(self) -> "Trait":
        """Check the headers, and let them decide what the user left open."""
        binary = any([self.binary, *(_File(self, path).has_odds_ratios for path in self.files)])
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
        for block in _File(trait, path).estimates(counts):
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
    if counts["rows"] == counts["other_test"] + counts["no_estimate"]:
        raise InputError(
            f"{trait.files[0]}: none of its {counts['rows']:,} rows has a variant's effect with a "
            "positive standard error. To work errors out from p, give --gwas-column p=COLUMN."
        )
    matcher.require_overlap()
    # No row of a variant that is listed twice with different estimates has the better claim.
    beta[conflicting] = se[conflicting] = np.nan
    used = int(np.count_nonzero(se > 0))
    counts.update(matcher.counts)
    counts.update(repeated=counts.pop("matched") - used, used=used)
    return Aligned(beta, se, {why: int(n) for why, n in counts.items()}, matcher.doubts_strand())


def check_start(trait: Trait, tested: RunVariants) -> None:
    """Refuse a wrong genome build in a moment, where the first rows leave no doubt of it."""
    matcher = Matcher(tested, trait.match, trait.files[0])
    for block in _File(trait, trait.files[0]).estimates(Counter(), rows=1):
        matcher.find(block)
        break
    if matcher.comparable() >= 1000:
        matcher.require_overlap(least=0.005)


class _File:
    def __init__(self, trait: Trait, path: Path) -> None:
        columns = self._columns = Columns(stream_table(path), trait.columns, ROLES, "--gwas-column")
        self._text, self._numbers = columns.variant_roles(trait.match)
        self.has_odds_ratios = "odds_ratio" in columns.at
        self._sources = [*self._choose("beta", "odds_ratio"), *self._choose("se", "p")]
        columns.require(*self._sources)
        columns.offer("test", "test")

    def _choose(self, usual: str, other: str) -> list[str]:
        """The role that the user named, else the usual one, helped out if it begins empty."""
        columns = self._columns
        if usual in columns.given or other not in columns.at:
            return [usual]
        if other in columns.given or usual not in columns.at:
            return [other]
        return [usual] if columns.has_values(usual) else [usual, other]

    def _effects(self, block: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        beta, se = (
            block[role].to_numpy() if role in self._sources else np.full(len(block), np.nan)
            for role in ("beta", "se")
        )
        with np.errstate(all="ignore"):
            if "odds_ratio" in self._sources:
                odds = block["odds_ratio"].to_numpy()
                self._refuse(odds, odds < 0, "is not an odds ratio", "beta")
                beta = np.where(np.isnan(beta), np.log(odds), beta)
            if "p" in self._sources:
                p, needed = block["p"].to_numpy(), np.isnan(se) & np.isfinite(beta)
                self._refuse(p, (p < 0) | (p > 1), "is not a p-value", "se")
                # Passing over these rows would lose the very strongest signals.
                self._refuse(
                    p, needed & (p == 0), "is a p-value that gives no standard error", "se"
                )
                se = np.where(needed, np.abs(beta / special.ndtri_exp(np.log(p) - np.log(2))), se)
        return beta, se

    def estimates(self, counts: Counter[str], **size: int) -> Iterator[pa.RecordBatch]:
        """Usable rows: the variant's columns, `beta` and `se`. The rest are added to `counts`."""
        text = self._text + ["test"] * ("test" in self._columns.at)
        for block in self._columns.blocks(text, self._numbers + self._sources, **size):
            beta, se = self._effects(block)
            main = np.ones(len(block), bool)
            if "test" in text:
                tests = [t for t in block["test"].unique().to_pylist() if _MAIN_EFFECT.fullmatch(t)]
                main = pc.is_in(block["test"], pa.array(tests, pa.string())).to_numpy(False)
            usable = main & np.isfinite(beta) & np.isfinite(se) & (se > 0)
            counts.update(
                rows=len(block), other_test=(~main).sum(), no_estimate=(main & ~usable).sum()
            )
            variant = {name: block[name] for name in block.schema.names if name in VARIANT_ROLES}
            block = pa.record_batch(variant | {"beta": beta, "se": se})
            yield block if usable.all() else block.filter(usable)

    def _refuse(self, values: np.ndarray, wrong: np.ndarray, why: str, instead: str) -> None:
        if wrong.any():
            raise InputError(
                f"{self._columns.table.path}: {values[wrong][0]:g} {why}. Name a column to use "
                f"instead with --gwas-column {instead}=COLUMN."
            )
