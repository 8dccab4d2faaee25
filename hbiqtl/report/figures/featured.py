"""Which CpGs are drawn in detail, each with one variant, and what is known of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.genome.variant_names import VariantNames
from hbiqtl.inputs.probes import base_ids
from hbiqtl.report.figures.locus import LocusStatistics
from hbiqtl.report.figures.reading import rows_of_cpgs
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.figures.style import short
from hbiqtl.scan.calls import IDENTITY
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.common import MovedInputs
from hbiqtl.store.downstream import BULK
from hbiqtl.store.signals import CREDIBLE_SETS

COLOCALIZED_SIGNALS = 2


@dataclass
class Featured:
    cpg_id: str
    variant: str
    """An ID, or chrom:pos:ref:alt."""
    stored: pd.Series | None
    """The signal's row, or else the pair's of `RunResults.pairs_of`, if there is one."""
    inputs: "RawInputs"

    @cached_property
    def locus(self) -> LocusStatistics:
        return LocusStatistics.of(self.inputs.run.dataset, self.cpg_id)

    @cached_property
    def conditional(self) -> LocusStatistics:
        """`locus`, given the CpG's other signals if there are any."""
        if self.others.empty:
            return self.locus
        places = self.locus.variants.reset_index().merge(self.others[["pos", "ref", "alt"]])
        return self.locus.given(places["index"].tolist())

    @cached_property
    def others(self) -> pd.DataFrame:
        """The CpG's other signals; none unless this is one."""
        if not self.signal:
            return pd.DataFrame()
        signals = self.inputs.results.signals_of(self.cpg_id)
        return signals[signals["signal"] != self.signal]

    @cached_property
    def index(self) -> int:
        """The variant's place in the locus."""
        found = np.flatnonzero(_named(self.inputs.results, self.locus.variants, self.variant))
        if len(found) != 1:
            cure = "Name it as chrom:pos:ref:alt." if len(found) else "Check its ID and distance."
            raise InputError(
                f"--variant: {len(found) or 'no'} tested variants in the window of {self.cpg_id} "
                f"are named {shown(self.variant)}. {cure}"
            )
        return int(found[0])

    @property
    def signal(self) -> int | None:
        return None if self.stored is None else self.stored.get("signal")

    @property
    def has_least_squares(self) -> bool:
        """Stored beside its posterior."""
        return self.stored is not None and not self.stored.filter(regex="^ls_").empty

    @property
    def title(self) -> str:
        names = f"{short(self.cpg_id, 24)} and {short(self.pair['variant_id'], 28)}"
        return names if self.others.empty else f"{names}, signal {self.signal}"

    @cached_property
    def credible_sets(self) -> pd.DataFrame:
        """Those of all the CpG's signals."""
        results = self.inputs.results
        if not results.has_signals:
            return CREDIBLE_SETS.empty_table().to_pandas()
        return rows_of_cpgs([results.run.path / "credible_sets.parquet"], [self.cpg_id])

    @property
    def colocalized(self) -> pd.DataFrame:
        rows = self.inputs.results.colocalized
        rows = rows[rows["cpg_id"] == self.cpg_id]
        return rows[rows["signal"] == self.signal] if self.signal and "signal" in rows else rows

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


class Choice(NamedTuple):
    reason: str = ""
    signal: int | None = None


def choose(results: RunResults, count: int) -> dict[str, Choice]:
    """CpGs that differ from one another. Effects that may be artefacts of a probe come last."""
    chosen: dict[str, Choice] = {}
    found = results.findings
    clear = found[~found["under_probe"]]

    def add(row: Any, reason: str) -> None:
        chosen.setdefault(row.cpg_id, Choice(reason, row.signal if results.has_signals else None))

    known = results.traits_of(clear)
    # A colocalization says most where it points to some cell types and not to others.
    vague = known["types"].map(len).isin([0, len(results.cell_types)])
    vague |= known.get("cell_type") == BULK
    known = known.iloc[np.argsort(vague.to_numpy(), kind="stable")].drop_duplicates("cpg_id")
    for row in known.head(min(COLOCALIZED_SIGNALS, (count + 1) // 2)).itertuples():
        add(row, f"Colocalizes with {row.trait}")
    for row in clear.head(1).itertuples():
        add(row, "The strongest signal" + " that is clear of its probe" * (row.Index > 0))
    for row in results.judged.drop_duplicates("types").itertuples():
        if len(row.types) < len(results.cell_types):
            words = "passing in" if results.published else "confined to"
            add(row, f"The strongest {words} {results.describe(row.types)}")
    for rows in (clear, found):
        for row in rows.drop_duplicates("cpg_id").head(count).itertuples():
            add(row, "Among the strongest signals")
    return dict(list(chosen.items())[:count])


def find_featured(
    inputs: RawInputs, chosen: Mapping[str, Choice], variant: str | None = None
) -> list[Featured]:
    """Each CpG with this variant; or else with its chosen signal, its first, or its lead."""
    results, featured = inputs.results, []
    ids = [_tested_id(results, name) for name in chosen]
    pairs = results.pairs_of(ids)
    for cpg_id, (_, number) in zip(ids, chosen.values(), strict=True):
        own, signals = pairs[pairs["cpg_id"] == cpg_id], results.signals_of(cpg_id)
        if (number or 0) > len(signals):
            raise InputError(f"--signal is {number}, but {cpg_id} has {len(signals) or 'none'}.")
        name = variant or "{chrom}:{pos}:{ref}:{alt}".format(
            **(signals.iloc[(number or 1) - 1] if len(signals) else _lead(results, cpg_id))
        )
        pair, signal = (rows[_named(results, rows, name)] for rows in (own, signals))
        stored = pair.iloc[0] if len(pair) == 1 else None
        if len(signal) == 1:
            # A pair's least squares are its signal's only if the CpG has no other.
            alone = (
                [stored.filter(regex="^ls_")] if stored is not None and len(signals) == 1 else []
            )
            stored = pd.concat([signal.iloc[0], *alone])
        featured.append(Featured(cpg_id, name, stored, inputs))
    return featured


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


def _lead(results: RunResults, cpg_id: str) -> pd.Series:
    lead = results.leads[results.leads["cpg_id"] == cpg_id]
    if lead.empty:
        kept = rows_of_cpgs(results.run.parts("pairs"), [cpg_id], IDENTITY)
        own = rows_of_cpgs(
            [results.run.path / "cpgs.parquet"], [cpg_id], ["variant_id", "distance"]
        )
        lead = kept.merge(own)
    return lead.iloc[0]


def _named(results: RunResults, variants: pd.DataFrame, name: str) -> np.ndarray:
    names = VariantNames([name], results.run.autosomes)
    rows = variants.filter(["variant_id", "chrom", "pos", "ref", "alt"]).to_dict("records")
    return np.array([row in names for row in rows], bool)
