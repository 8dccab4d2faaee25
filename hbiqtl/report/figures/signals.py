"""Which signals are drawn in detail, and what is known of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.genome.contigs import contig_key
from hbiqtl.inputs.probes import base_ids
from hbiqtl.report.figures.locus import LocusStatistics
from hbiqtl.report.figures.reading import rows_of_cpgs
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.scan.calls import IDENTITY
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.common import MovedInputs
from hbiqtl.store.downstream import BULK

COLOCALIZED_SIGNALS = 2


@dataclass
class Signal:
    cpg_id: str
    variant: str
    """An ID, or chrom:pos:ref:alt."""
    stored: pd.Series | None
    """The pair's row of `RunResults.pairs_of`, if it has one."""
    inputs: "RawInputs"

    @cached_property
    def locus(self) -> LocusStatistics:
        return LocusStatistics.of(self.inputs.run.dataset, self.cpg_id)

    @cached_property
    def index(self) -> int:
        """The variant's place in the locus."""
        found = np.flatnonzero(_named(self.locus.variants, self.variant))
        if len(found) != 1:
            cure = "Name it as chrom:pos:ref:alt." if len(found) else "Check its ID and distance."
            raise InputError(
                f"--variant: {len(found) or 'no'} tested variants in the window of {self.cpg_id} "
                f"are named {shown(self.variant)}. {cure}"
            )
        return int(found[0])

    @property
    def colocalized(self) -> pd.DataFrame:
        rows = self.inputs.results.colocalized
        return rows[rows["cpg_id"] == self.cpg_id]

    @property
    def trait(self) -> str | None:
        """The best colocalized trait, or else the only one."""
        traits = self.inputs.results.traits
        return next(iter([*self.colocalized["trait"], *(traits if len(traits) == 1 else ())]), None)

    @property
    def pair(self) -> pd.Series:
        """At least the variant's identity, neg_log10_p and the bulk effect."""
        return self.locus.variants.iloc[self.index] if self.stored is None else self.stored


@dataclass
class RawInputs:
    """Opened only when a figure needs them."""

    results: RunResults
    moved: MovedInputs

    @cached_property
    def run(self) -> OpenRun:
        return OpenRun.of(self.results.run.path, self.moved)


def featured(results: RunResults, count: int) -> dict[str, str]:
    """CpGs that differ from one another, each with the reason to show it."""
    leads, reasons = results.leads, {}
    known = results.colocalized.merge(leads[["cpg_id", "types"]], on="cpg_id")
    # A colocalization says most where it points to some cell types and not to others.
    vague = known["types"].map(len).isin([0, len(results.cell_types)]) | (
        known["cell_type"] == BULK
    )
    known = known.iloc[np.argsort(vague.to_numpy(), kind="stable")]
    for row in (
        known.drop_duplicates("cpg_id")
        .head(min(COLOCALIZED_SIGNALS, (count + 1) // 2))
        .itertuples()
    ):
        reasons[row.cpg_id] = f"Colocalizes with {row.trait}"
    for cpg_id in leads["cpg_id"][:1]:
        reasons.setdefault(cpg_id, "The strongest signal")
    sure = leads if results.published else leads[~leads["outside_saturated"]]
    for row in sure.drop_duplicates("types").itertuples():
        if 0 < len(row.types) < len(results.cell_types):
            words = "passing in" if results.published else "confined to"
            reasons.setdefault(row.cpg_id, f"The strongest {words} {results.describe(row.types)}")
    for cpg_id in leads["cpg_id"][:count]:
        reasons.setdefault(cpg_id, "Among the strongest signals")
    return dict(list(reasons.items())[:count])


def find_signals(
    inputs: RawInputs, names: Sequence[str], variant: str | None = None
) -> list[Signal]:
    """Each named CpG with this variant, or else with its lead."""
    results = inputs.results
    ids = [_tested_id(results, name) for name in names]
    pairs = results.pairs_of(ids)
    signals = []
    for cpg_id in ids:
        own, name = pairs[pairs["cpg_id"] == cpg_id], variant or _lead(results, cpg_id)
        stored = own[_named(own, name)]
        signals.append(Signal(cpg_id, name, stored.iloc[0] if len(stored) == 1 else None, inputs))
    return signals


def _tested_id(results: RunResults, name: str) -> str:
    ids, path = results.cpgs["cpg_id"], results.run.path / "cpgs.parquet"
    if (ids == name).any():
        return name
    probes = ids[base_ids(pa.array(ids)).to_pandas() == name].tolist()
    if len(probes) == 1:
        return probes[0]
    if probes:
        raise InputError(f"{path}: {shown(name)} could be {examples(probes)}. Name one of them.")
    for status in rows_of_cpgs([path], [name], ["status"])["status"]:
        raise InputError(f"{path}: {shown(name)} was not tested ({status.replace('_', ' ')}).")
    raise InputError(f"{path}: no CpG is named {shown(name)}.")


def _lead(results: RunResults, cpg_id: str) -> str:
    """By place, since a file may give one ID to several variants."""
    lead = results.leads[results.leads["cpg_id"] == cpg_id]
    if lead.empty:
        kept = rows_of_cpgs(results.run.parts("pairs"), [cpg_id], IDENTITY)
        own = rows_of_cpgs(
            [results.run.path / "cpgs.parquet"], [cpg_id], ["variant_id", "distance"]
        )
        lead = kept.merge(own)
    return "{chrom}:{pos}:{ref}:{alt}".format(**lead.iloc[0])


def _named(variants: pd.DataFrame, name: str) -> pd.Series:
    # The names of contigs, and symbolic alleles, may hold colons of their own.
    ends = ":" + variants["pos"].astype(str) + ":" + variants["ref"] + ":" + variants["alt"]
    placed = [
        name.endswith(end) and contig_key(name.removesuffix(end)) == contig_key(chrom)
        for chrom, end in zip(variants["chrom"], ends, strict=True)
    ]
    return (variants["variant_id"] == name) | np.array(placed, bool)
