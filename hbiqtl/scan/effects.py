"""From pairs' evidence to their cell types' columns, by what `call` learned from the leads."""

from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hbiqtl.models.attribution.leakage import Leakage
from hbiqtl.models.attribution.mixture import MIN_LEADS_FOR_PATTERNS, Mixture
from hbiqtl.models.attribution.model import Attribution, Posterior, Unshrunk
from hbiqtl.models.attribution.patterns import CONFINED, VERDICTS, Patterns, judge
from hbiqtl.models.lineage import Lineage
from hbiqtl.models.priors.likelihood import Platform
from hbiqtl.models.scale import is_saturated, points_per_unit
from hbiqtl.models.scan.dosages import first_copies
from hbiqtl.store.atomic import read_json, write_json
from hbiqtl.store.run import RunFolder
from hbiqtl.store.schemas import covariance_columns, per_type
from hbiqtl.store.tables import by_type, matrix_of, read_parquet

MODEL_FILE = "attribution.json"
MAX_LEADS = 20_000
BLOCK = 1024
"""Pairs whose arrays stay in the CPU's cache."""
MAX_POINTS = 100
"""No allele can do more. A larger posterior comes of a few odd people, so it is withheld."""


class Evidence(NamedTuple):
    """Pairs' unshrunk effects, on the mixing scale and per ALT allele."""

    b: np.ndarray
    """(pairs, types); NaN for a pair that could not be estimated."""
    v: np.ndarray
    """(pairs, types, types)."""
    dosage_sd: np.ndarray
    mean_beta: np.ndarray
    """Of each pair's CpG; NaN for an as-is phenotype."""
    levels: np.ndarray
    """(pairs, types): the `level_<T>` of each pair's CpG."""
    sorted_cells: np.ndarray | None = None
    """(pairs, 2, types): their effects and standard errors; NaN for a type without data."""

    @classmethod
    def stored(cls, table: pa.Table, cpg_stats: pa.Table, types: list[str]) -> "Evidence":
        """Rows of a chunk's evidence, with the whole of its cpg_stats."""
        cpgs = matrix_of(cpg_stats, ["mean_beta", *per_type("level", types)])
        cpgs = cpgs[table["cpg"].to_numpy()]
        place = np.zeros((len(types), len(types)), int)
        place[np.tril_indices(len(types))] = np.arange(len(covariance_columns(len(types))))
        names = [*per_type("sorted_beta", types), *per_type("sorted_se", types)]
        has_sorted = names[0] in table.column_names
        return cls(
            matrix_of(table, per_type("ls_beta", types)),
            # Unlike indexing, `take` keeps each pair's entries together.
            matrix_of(table, covariance_columns(len(types))).take(np.maximum(place, place.T), 1),
            matrix_of(table, ["dosage_sd"])[:, 0],
            cpgs[:, 0],
            cpgs[:, 1:],
            matrix_of(table, names).reshape(-1, 2, len(types)) if has_sorted else None,
        )

    def per_sd(self, rows: np.ndarray) -> Unshrunk:
        sd = self.dosage_sd[rows, None, None]
        sorted_cells = None if self.sorted_cells is None else self.sorted_cells[rows] * sd
        return Unshrunk(self.b[rows] * sd[:, 0], self.v[rows] * sd**2, sorted_cells)

    def estimable(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.b[:, 0]))

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Variants in perfect LD, a third of all, have the same estimates. This gives one
        estimable row of each kind, and for every row the one that stands for it.
        """
        arrays = (self.b, self.v, self.dosage_sd, self.sorted_cells)
        twins = first_copies(self.b[:, 0], *(values for values in arrays if values is not None))
        return np.flatnonzero((twins == np.arange(len(twins))) & np.isfinite(self.b[:, 0])), twins


class Effects(NamedTuple):
    columns: dict[str, Any]
    """Those of `schemas.effects`."""
    within: np.ndarray
    """(pairs, the model's nodes): P(all types with an effect lie within it); NaN if unknown."""


@dataclass(frozen=True)
class EffectModel:
    """It is small, so it can travel with every task."""

    cell_types: list[str]
    patterns: Patterns
    mean_proportions: np.ndarray
    leads: int
    attribution: Attribution | None
    """None when no significant lead could be estimated."""

    @classmethod
    def learn(cls, run: RunFolder, lineage: Lineage, significant: np.ndarray) -> "EffectModel":
        """significant: a flag for each CpG, in the order of cpgs.parquet."""
        types, w = run.cell_types, np.array(run.scan["mean_proportions"])
        patterns = Patterns.of(
            len(types), [list(map(types.index, own)) for _, own in lineage.clades()]
        )
        evidence, overlap = _leads(run, significant), 0.0
        leads = evidence.per_sd(evidence.estimable())
        # The products of relatives' residuals can leave a V that is no covariance.
        leads = leads.take(np.linalg.eigvalsh(leads.v)[:, 0] > 0)
        if leads.sorted_cells is not None:
            overlap = run.scan["priors"]["donors_in_bulk"] / len(run.scan["samples"])
        attribution = Attribution.learn(leads, patterns, w, overlap) if len(leads.b) else None
        return cls(types, patterns, w, len(leads.b), attribution)

    @classmethod
    def load(cls, run: RunFolder) -> "EffectModel":
        """What `call` learned. Format 1 did not store it, so it is learned again."""
        record = run.require("call")
        if MODEL_FILE in record["files"]:
            return cls.read(run.path / MODEL_FILE)
        significant = read_parquet(run.path / "cpgs.parquet", ["significant"])[0].to_numpy()
        return cls.learn(run, Lineage.from_newick(record["notes"]["lineage"]), significant)

    @classmethod
    def read(cls, path: Path) -> "EffectModel":
        stored = read_json(path)
        patterns, own = Patterns(*map(np.array, stored["patterns"])), stored["attribution"]
        attribution = own and Attribution(
            Mixture(patterns, np.array(own["scales"]), np.array(own["weights"])),
            Leakage(**_arrays(own["leakage"])),
            own["platform"] and Platform(**_arrays(own["platform"])),
            own["overlap"],
        )
        w = np.array(stored["mean_proportions"])
        return cls(stored["cell_types"], patterns, w, stored["leads"], attribution)

    def write(self, path: Path) -> None:
        stored = asdict(self)
        if own := stored["attribution"]:
            own |= own.pop("mixture")
            del own["patterns"]
        write_json(path, _plain(stored))

    @property
    def platform(self) -> Platform | None:
        """How the sorted cells' effects relate to the bulk's, if there are any."""
        return self.attribution.platform if self.attribution else None

    @property
    def nodes(self) -> list[str]:
        """Each type and clade, smallest first, as `confined_to` names them."""
        return self._names(self.patterns.nodes[:-1])

    def prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Of b per SD of the dosage, less its noise: weights and (components, types, types)
        covariances. There are none if no lead was significant.
        """
        if self.attribution is None:
            return np.zeros(0), np.zeros((0, len(self.cell_types), len(self.cell_types)))
        return self.attribution.prior()

    def attribute(self, evidence: Evidence) -> Effects:
        types, w, nodes = self.cell_types, self.mean_proportions, self.patterns.nodes
        points = points_per_unit(evidence.mean_beta)[:, None]
        found, p_heterogeneity = self._posterior(evidence)
        mean, sd = (values / evidence.dosage_sd[:, None] for values in (found.mean, found.sd))
        impossible = (np.abs(mean * points) > MAX_POINTS).any(axis=1)
        mean[impossible] = sd[impossible] = found.lfsr[impossible] = np.nan
        for values in (found.pattern_probability, found.within, found.everywhere):
            values[impossible | (self.leads < MIN_LEADS_FOR_PATTERNS)] = np.nan
        verdict, node, probability = judge(found.within, found.everywhere)
        no_room = (is_saturated(evidence.levels) | nodes[node]).all(axis=1)
        patterns, known = self._names(self.patterns.members), found.pattern_probability >= 0
        columns = {
            "verdict": pa.array(VERDICTS).take(verdict),
            "confined_to": _labels(self.nodes, node, verdict == CONFINED),
            "verdict_prob": probability,
            "outside_saturated": (verdict == CONFINED) & no_room & np.isfinite(evidence.mean_beta),
            "p_heterogeneity": p_heterogeneity,
            "pattern": _labels(patterns, found.pattern, known),
            "pattern_prob": found.pattern_probability,
            "points_bulk": evidence.b @ w * points[:, 0],
            "points_se_bulk": np.sqrt(np.tensordot(evidence.v, np.outer(w, w))) * points[:, 0],
            **by_type("points", types, mean * points),
            **by_type("points_sd", types, sd * points),
            **by_type("beta", types, mean),
            **by_type("sd", types, sd),
            **by_type("lfsr", types, found.lfsr),
        }
        return Effects(columns, found.within[:, :-1])

    def _posterior(self, evidence: Evidence) -> tuple[Posterior, np.ndarray]:
        """With the test of heterogeneity, and NaN where there is no estimate."""
        count, (distinct, twins) = len(evidence.b), evidence.distinct()
        mean, sd, lfsr = np.full((3, *evidence.b.shape), np.nan)
        likeliest, everywhere, p_heterogeneity = np.full((3, count), np.nan)
        within = np.full((count, len(self.patterns.nodes)), np.nan)
        found = Posterior(mean, sd, lfsr, np.zeros(count, int), likeliest, within, everywhere)
        for start in range(0, len(distinct), BLOCK):
            estimates = evidence.per_sd(rows := distinct[start : start + BLOCK])
            p_heterogeneity[rows] = estimates.heterogeneity()
            if self.attribution is not None:
                for whole, own in zip(found, self.attribution.posterior(estimates), strict=True):
                    whole[rows] = own
        return Posterior(*(values[twins] for values in found)), p_heterogeneity[twins]

    def _names(self, groups: np.ndarray) -> list[str]:
        types = self.cell_types
        return ["all" if all(row) else "+".join(compress(types, row)) for row in groups.tolist()]


def _plain(value: Any) -> Any:
    """For JSON, which has no NaN. Only the factor of a platform that is not used can be one."""
    if isinstance(value, dict):
        return {name: _plain(one) for name, one in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return np.nan_to_num(value).tolist() if isinstance(value, np.ndarray | float) else value


def _arrays(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(x) if isinstance(x, list) else x for name, x in stored.items()}


def _labels(names: list[str], index: np.ndarray, known: np.ndarray) -> pa.Array:
    return pa.array(names, pa.string()).take(pa.array(index, mask=~known))


def _leads(run: RunFolder, significant: np.ndarray) -> Evidence:
    """An even sample along the genome, so that memory does not grow with it."""
    step = significant.sum() // MAX_LEADS + 1
    chosen = significant & ((np.cumsum(significant) - 1) % step == 0)
    parts, start = [], 0
    for chunk in range(run.n_chunks):
        table, cpgs = (read_parquet(run.part(name, chunk)) for name in ("evidence", "cpg_stats"))
        wanted = table["is_lead"].to_numpy() & chosen[start + table["cpg"].to_numpy()]
        parts.append(Evidence.stored(table.filter(wanted), cpgs, run.cell_types))
        start += len(cpgs)
    fields = zip(*parts, strict=True)
    return Evidence(*(np.concatenate(field) for field in fields if field[0] is not None))
