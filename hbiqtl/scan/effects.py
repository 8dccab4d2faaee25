"""From pairs' evidence to their cell types' columns, by what `call` learned from the leads."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hbiqtl.models.attribution import mixture as attribution
from hbiqtl.models.attribution import verdicts
from hbiqtl.models.lineage import Lineage
from hbiqtl.models.priors.likelihood import Platform, estimate_platform
from hbiqtl.models.scale import mixing_divisor
from hbiqtl.store.atomic import read_json, write_json
from hbiqtl.store.run import RunFolder
from hbiqtl.store.schemas import covariance_columns, per_type
from hbiqtl.store.tables import by_type, matrix_of, read_parquet

MODEL_FILE = "attribution.json"
MAX_LEADS = 20_000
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
            matrix_of(table, covariance_columns(len(types)))[:, np.maximum(place, place.T)],
            matrix_of(table, ["dosage_sd"])[:, 0],
            cpgs[:, 0],
            cpgs[:, 1:],
            matrix_of(table, names).reshape(-1, 2, len(types)) if has_sorted else None,
        )

    def per_sd(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        """The estimable rows, and their b, V and sorted cells per SD of the dosage."""
        rows = np.flatnonzero(np.isfinite(self.b[:, 0]))
        sd = self.dosage_sd[rows, None, None]
        sorted_cells = None if self.sorted_cells is None else self.sorted_cells[rows] * sd
        return rows, self.b[rows] * sd[:, 0], self.v[rows] * sd**2, sorted_cells


class Effects(NamedTuple):
    columns: dict[str, Any]
    """Those of `schemas.effects`."""
    within: np.ndarray
    """(pairs, the model's nodes): P(all types with an effect lie within it); NaN if unknown."""


@dataclass(frozen=True)
class EffectModel:
    """It is small, so it can travel with every task."""

    cell_types: list[str]
    lineage: Lineage
    mean_proportions: np.ndarray
    overlap: float
    """The share of the bulk cohort who are also donors of sorted cells."""
    leads: int
    mixture: attribution.Mixture | None
    """None when no significant lead could be estimated."""
    platform: Platform | None

    @classmethod
    def learn(cls, run: RunFolder, lineage: Lineage, significant: np.ndarray) -> "EffectModel":
        """significant: a flag for each CpG, in the order of cpgs.parquet."""
        types, w = run.cell_types, np.array(run.scan["mean_proportions"])
        _, b, v, sorted_cells = _leads(run, significant).per_sd()
        s, platform, overlap = attribution.with_proportion_error(b, v, w), None, 0.0
        if sorted_cells is not None:
            overlap = run.scan["priors"]["donors_in_bulk"] / len(run.scan["samples"])
            platform = estimate_platform(b, s, sorted_cells[:, 0], sorted_cells[:, 1])
            b, s = platform.combine(b, s, sorted_cells[:, 0], sorted_cells[:, 1], overlap)
        patterns = attribution.lineage_patterns(len(types), _clades(lineage, types))
        mixture = attribution.learn_mixture(b, s, patterns) if len(b) else None
        return cls(types, lineage, w, overlap, len(b), mixture, platform)

    @classmethod
    def load(cls, run: RunFolder) -> "EffectModel":
        """What `call` learned. Format 1 did not store it, so it is learned again."""
        record = run.require("call")
        lineage = Lineage.from_newick(record["notes"]["lineage"])
        if MODEL_FILE not in record["files"]:
            significant = read_parquet(run.path / "cpgs.parquet", ["significant"])[0]
            return cls.learn(run, lineage, significant.to_numpy())
        stored = read_json(run.path / MODEL_FILE)
        return cls(
            run.cell_types,
            lineage,
            np.array(run.scan["mean_proportions"]),
            stored["overlap"],
            stored["leads"],
            stored["mixture"] and attribution.Mixture.from_json(stored["mixture"]),
            stored["platform"] and Platform(**_arrays(stored["platform"])),
        )

    def save(self, path: Path) -> None:
        platform = self.platform and {
            name: np.nan_to_num(value).tolist() for name, value in asdict(self.platform).items()
        }
        mixture = self.mixture and self.mixture.to_json()
        stored = {"overlap": self.overlap, "leads": self.leads}
        write_json(path, stored | {"mixture": mixture, "platform": platform})

    @property
    def nodes(self) -> list[str]:
        """Each type and clade, smallest first, as `confined_to` names them."""
        return [self._name(clade) for clade in _clades(self.lineage, self.cell_types)]

    def prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Of b per SD of the dosage, less its noise: weights and (components, types, types)
        covariances. There are none if no lead was significant.
        """
        if self.mixture is None:
            return np.zeros(0), np.zeros((0, len(self.cell_types), len(self.cell_types)))
        return self.mixture.weights.ravel(), self.mixture.covariances()

    def attribute(self, evidence: Evidence) -> Effects:
        types, count = self.cell_types, len(evidence.b)
        nodes = verdicts.membership(_clades(self.lineage, types), len(types))
        patterns = attribution.lineage_patterns(len(types), _clades(self.lineage, types))
        mean, sd, lfsr = np.full((3, count, len(types)), np.nan)
        by_pattern, p_equal = np.full((count, len(patterns)), np.nan), np.full(count, np.nan)
        rows, b, v, sorted_cells = evidence.per_sd()
        p_equal[rows] = verdicts.heterogeneity(b, v)
        if self.mixture is not None:
            s = attribution.with_proportion_error(b, v, self.mean_proportions)
            if self.platform is not None and sorted_cells is not None:
                b, s = self.platform.combine(
                    b, s, sorted_cells[:, 0], sorted_cells[:, 1], self.overlap
                )
            found, scale = attribution.posterior(b, s, self.mixture), evidence.dosage_sd[rows, None]
            mean[rows], sd[rows], lfsr[rows] = found.mean / scale, found.sd / scale, found.lfsr
            if self.leads >= attribution.MIN_LEADS_FOR_PATTERNS:
                by_pattern[rows] = found.patterns
        points = 100 * mixing_divisor(evidence.mean_beta)[:, None]
        impossible = (np.abs(mean * points) > MAX_POINTS).any(axis=1)
        for values in (mean, sd, lfsr, by_pattern):
            values[impossible] = np.nan

        members = verdicts.membership(patterns, len(types))
        within = by_pattern @ (members[:, None] <= nodes).all(axis=2)
        judged = verdicts.judge(within, by_pattern[:, members.all(axis=1).argmax()])
        confined, likeliest = judged.verdict == verdicts.CONFINED, by_pattern.max(axis=1)
        no_room = (verdicts.is_saturated(evidence.levels) | nodes[judged.node]).all(axis=1)
        names = [self._name(pattern) for pattern in patterns]
        columns = {
            "pattern": _labels(names, by_pattern.argmax(axis=1), np.isfinite(likeliest)),
            "pattern_prob": likeliest,
            "verdict": pa.array(verdicts.VERDICTS).take(judged.verdict),
            "confined_to": _labels(self.nodes, judged.node, confined),
            "verdict_prob": judged.probability,
            "outside_saturated": confined & no_room & np.isfinite(evidence.mean_beta),
            "p_heterogeneity": p_equal,
            "points_bulk": evidence.b @ self.mean_proportions * points[:, 0],
            **by_type("points", types, mean * points),
            **by_type("points_sd", types, sd * points),
            **by_type("beta", types, mean),
            **by_type("sd", types, sd),
            **by_type("lfsr", types, lfsr),
        }
        return Effects(columns, within)

    def _name(self, group: tuple[int, ...]) -> str:
        types = self.cell_types
        return "all" if len(group) == len(types) else "+".join(types[k] for k in group)


def _arrays(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(x) if isinstance(x, list) else x for name, x in stored.items()}


def _clades(lineage: Lineage, types: list[str]) -> list[tuple[int, ...]]:
    clades = (tuple(sorted(map(types.index, leaves))) for _, leaves in lineage.clades())
    return [clade for clade in dict.fromkeys(clades) if len(clade) < len(types)]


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
