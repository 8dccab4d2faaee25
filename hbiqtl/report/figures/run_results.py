"""A run's findings, in one form whether they are signals or leads from one of `call`'s tables."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.models.attribution import CALL_LFSR
from hbiqtl.models.attribution.patterns import SURE
from hbiqtl.models.lineage import Lineage
from hbiqtl.models.scale import points_per_unit
from hbiqtl.models.scan.multiple_testing import passes_published
from hbiqtl.report.figures.reading import flagged_rows, frame, rows_of_cpgs
from hbiqtl.report.figures.results import Results
from hbiqtl.scan.calls import IDENTITY
from hbiqtl.scan.completion import require_complete
from hbiqtl.store.downstream import COLOC
from hbiqtl.store.genes import annotations_of, read_gene_spans
from hbiqtl.store.run import RunFolder
from hbiqtl.store.schemas import per_type
from hbiqtl.store.tables import row_groups, rows_where

Types = tuple[str, ...]
PAIR_KEY = ["cpg_id", "chrom", "pos", "ref", "alt"]
_VERDICT = [
    "verdict",
    "confined_to",
    "verdict_prob",
    "outside_saturated",
    "pattern",
    "pattern_prob",
]


class RunResults(Results):
    def __init__(self, run: RunFolder, calls: str) -> None:
        require_complete(run)
        self.run, self.scan, self.calls = run, run.scan, calls
        self.call = run.require("call")
        self.notes = self.call["notes"]
        self.published = calls == "published"
        self.covers_published = run.settings.covers_published()
        lineage = Lineage.from_newick(self.notes["lineage"])
        super().__init__(
            run, lineage, ("finemap", "trans", "clump", "coloc", "enrich", "replicate")
        )
        self.has_signals = "finemap" in self.records and not self.published
        self.noun = "signal" if self.has_signals else "CpG"
        """What one of `findings` is."""
        self.in_points = self.scan["scale"] != "as-is" and not self.published
        self.unit = "phenotype unit" if self.scan["scale"] == "as-is" else "M-value"
        self.unit = "percentage point" if self.in_points else self.unit

    def by_type(self, name: str) -> np.ndarray:
        """One of run.json's lists, in the lineage's order."""
        values = dict(zip(self.run.cell_types, self.scan[name], strict=True))
        return np.array([values[cell_type] for cell_type in self.cell_types])

    def columns(self, prefix: str) -> list[str]:
        return per_type(prefix, self.cell_types)

    @cached_property
    def cpgs(self) -> pd.DataFrame:
        """The tested CpGs, in the order of the genome."""
        names = ["cpg_id", "chrom", "cpg_pos", "distance", "neg_log10_p", "significant"]
        cpgs = rows_where(
            self.run.path / "cpgs.parquet",
            ["status"],
            lambda rows: pc.equal(rows["status"], "tested"),
            [*names, "variant_at_cpg", "mean_beta"],
        ).to_pandas()
        if self.published:
            cpgs["significant"] = cpgs["cpg_id"].isin(self.leads["cpg_id"])
        return cpgs

    @cached_property
    def leads(self) -> pd.DataFrame:
        """Each significant CpG's best pair, the strongest first.

        `types` are those that its verdict names, and beta_ and sd_ are in `unit`.
        """
        if self.published:
            return self._published_leads()
        names = [*IDENTITY, "neg_log10_p", *_VERDICT]
        names += [name for prefix in ("beta", "sd", "lfsr") for name in self.columns(prefix)]
        path = self.run.path / "meqtls.parquet"
        leads = flagged_rows(path, "is_lead", names)
        return self._with_calls(leads).sort_values(
            "neg_log10_p", ascending=False, kind="stable", ignore_index=True
        )

    @cached_property
    def findings(self) -> pd.DataFrame:
        """The signals if there are any to be had, and else the `leads`; in the form of those."""
        if not self.has_signals:
            return self.leads.assign(under_probe=False)
        rows = frame(self.run.path / "signals.parquet")
        return self._with_calls(rows.assign(under_probe=rows["under_probe"].eq(True))).sort_values(
            "neg_log10_p", ascending=False, kind="stable", ignore_index=True
        )

    @cached_property
    def judged(self) -> pd.DataFrame:
        """The findings whose cell types can be told, which leaves out the `undecided`."""
        rows = self.findings
        doubtful = rows["under_probe"] | rows.get("outside_saturated", False)
        return rows[~doubtful & rows["types"].astype(bool)]

    def signals_of(self, cpg_id: str) -> pd.DataFrame:
        if not self.has_signals:
            return pd.DataFrame()
        return self.findings[self.findings["cpg_id"] == cpg_id].sort_values("signal")

    def traits_of(self, findings: pd.DataFrame) -> pd.DataFrame:
        """Their rows of `colocalized`, with `types`. A clump's is no one signal's."""
        rows, key = self.colocalized, ["cpg_id", "signal"] if self.has_signals else ["cpg_id"]
        if not {*key} <= {*rows}:
            rows = rows[:0].assign(signal=0)
        return rows.merge(findings[[*key, "types"]].reset_index(names="finding"), on=key)

    def with_effects(self, leads: pd.DataFrame) -> pd.DataFrame:
        """Some `findings`, sure to have beta_, sd_ and called_ columns for every type."""
        if not self.published:
            return leads
        pairs = self.pairs_of(list(leads["cpg_id"]))
        return leads.merge(pairs, "left", PAIR_KEY).set_index(leads.index)

    def pairs_of(self, cpg_ids: list[str]) -> pd.DataFrame:
        """The CpGs' pairs that have estimates, with beta_, sd_ and called_ columns."""
        if not self.published:
            return self._with_calls(rows_of_cpgs([self.run.path / "meqtls.parquet"], cpg_ids))
        pairs = rows_of_cpgs(self.run.parts("pairs"), cpg_ids)
        beta, se = (pairs[self.columns(name)].to_numpy() for name in ("hbi_beta", "hbi_se"))
        called = passes_published(beta, se, self.notes["published_threshold"])
        return self._beside(pairs, beta=beta, sd=se, called=called)

    @cached_property
    def sharing(self) -> list[tuple[Types, int]]:
        """The `judged` by their `types`, the commonest first."""
        return Counter(self.judged["types"]).most_common()

    @cached_property
    def undecided(self) -> dict[str, int]:
        if self.published:
            return {}
        clear = self.findings[~self.findings["under_probe"]]
        counts = {
            "Unresolved": (clear["verdict"] == "unresolved").sum(),
            "Saturated": clear["outside_saturated"].sum(),
        }
        under_probe = len(self.findings) - len(clear)
        return counts | ({"Under probe": under_probe} if under_probe else {})

    def points(self, cpg_ids: Sequence[str]) -> np.ndarray:
        """Each CpG's percentage points in a unit of the mixing scale."""
        return points_per_unit(self.cpgs.set_index("cpg_id")["mean_beta"][cpg_ids].to_numpy())

    @cached_property
    def traits(self) -> dict[str, dict[str, Any]]:
        """What `coloc` recorded of each trait."""
        traits = self.records["coloc"]["notes"]["traits"] if "coloc" in self.records else []
        return {trait["name"]: trait for trait in traits}

    @cached_property
    def colocalized(self) -> pd.DataFrame:
        """The likeliest first."""
        if not self.traits:
            return pd.DataFrame(columns=COLOC.names)
        rows = flagged_rows(self.run.path / "coloc.parquet", "colocalized")
        return rows.sort_values("ppfc", ascending=False, kind="stable", ignore_index=True)

    def genes_of(self, cpg_ids: Iterable[str]) -> dict[str, str]:
        """For those of these CpGs that have any."""
        ids = list(cpg_ids)
        genes = annotations_of(self.run, pa.array(ids, pa.string()))["gene"].to_pylist()
        return {one: gene.replace(";", ", ") for one, gene in zip(ids, genes, strict=True) if gene}

    def genes_in(self, chrom: str, start: float, end: float) -> pd.DataFrame:
        genes = read_gene_spans(self.run).to_pandas()
        return genes[(genes["chrom"] == chrom) & (genes["end"] > start) & (genes["start"] < end)]

    def clade_name(self, types: Types) -> str | None:
        """None where the types are not a node of the lineage; empty for a node without a name."""
        return self._clades.get(types)

    def describe(self, types: Types) -> str:
        return self.clade_name(types) or " + ".join(types) or "Unresolved"

    @cached_property
    def _clades(self) -> dict[Types, str]:
        named = {
            leaves: "" if name == "+".join(leaves) and len(leaves) > 1 else name
            for name, leaves in self.lineage.clades()
        }
        return named | {self.lineage.leaves: "All types"}

    @cached_property
    def _nodes(self) -> dict[str, Types]:
        """Names may hold a plus sign, so nodes are named again rather than split."""
        named = {
            "+".join(filter(leaves.__contains__, self.run.cell_types)): leaves
            for _, leaves in self.lineage.clades()
        }
        return named | {"all": self.lineage.leaves}

    def _with_calls(self, pairs: pd.DataFrame) -> pd.DataFrame:
        if "verdicts" not in self.notes:
            pairs = self._with_format_1_verdicts(pairs)
        if self.in_points:
            effects = [*self.columns("beta"), *self.columns("sd")]
            pairs[effects] = pairs[effects].to_numpy() * self.points(pairs["cpg_id"])[:, None]
        pairs = self._beside(pairs, called=pairs[self.columns("lfsr")].to_numpy() < CALL_LFSR)
        nodes = pairs["confined_to"].mask(pairs["verdict"] == "shared", "all")
        types = [self._nodes.get(name, ()) for name in nodes.tolist()]
        return pairs.assign(types=pd.Series(types, pairs.index, object))

    def _with_format_1_verdicts(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """It stored only the likeliest pattern, which stands for a verdict where it is sure."""
        sure = (pairs["pattern_prob"] >= SURE) & pairs["pattern"].isin(self._nodes)
        shared = pairs["pattern"] == "all"
        return pairs.assign(
            verdict=np.select([~sure, shared], ["unresolved", "shared"], "confined"),
            confined_to=pairs["pattern"].where(sure & ~shared),
            verdict_prob=pairs["pattern_prob"].where(sure),
            outside_saturated=False,
        )

    def _beside(self, pairs: pd.DataFrame, **arrays: np.ndarray) -> pd.DataFrame:
        more = [pd.DataFrame(a, pairs.index, self.columns(name)) for name, a in arrays.items()]
        return pd.concat([pairs, *more], axis=1)

    def _published_leads(self) -> pd.DataFrame:
        """Ranked by HBI's z. A CpG's types are those that pass at any of its variants."""
        names = [*PAIR_KEY, "cell_type", "hbi_beta", "hbi_se"]
        groups = row_groups(self.run.path / "meqtls_published.parquet", names)
        rows = _best_of_each_type(pd.concat(_best_of_each_type(g.to_pandas()) for g in groups))
        cpg, _ = pd.factorize(rows["cpg_id"])
        leads = rows.drop_duplicates("cpg_id", ignore_index=True)[PAIR_KEY]
        passes = np.zeros((len(leads), len(self.cell_types)), bool)
        passes[cpg, pd.Index(self.cell_types).get_indexer(rows["cell_type"])] = True
        types = [tuple(compress(self.cell_types, row)) for row in passes.tolist()]
        return leads.assign(types=pd.Series(types, leads.index, object))


def _best_of_each_type(rows: pd.DataFrame) -> pd.DataFrame:
    """Of published calls, each CpG's strongest in each type, the strongest first."""
    order = np.argsort(-(rows["hbi_beta"] / rows["hbi_se"]).abs().to_numpy(), kind="stable")
    return rows.iloc[order].drop_duplicates(["cpg_id", "cell_type"])
