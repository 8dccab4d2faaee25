"""The donors' data, lined up with a locus of the scan, and regressed again for chosen pairs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hbiqtl.dataset.cpgs import Cpgs
from hbiqtl.genome.places import between, equal_pairs, window_bounds
from hbiqtl.inputs.alleles import Match, match_variants
from hbiqtl.inputs.genotypes import Variants
from hbiqtl.models.priors.adjustment import Adjustment, prior_moments
from hbiqtl.models.priors.regression import SortedType
from hbiqtl.models.scale import beta_values, mixing_divisor
from hbiqtl.models.scan.design import Design, make_design
from hbiqtl.models.scan.emiwls import HbiPrior
from hbiqtl.priors.folder import PriorsFolder, integers_of
from hbiqtl.priors.matching import match_sites
from hbiqtl.scan.batch import PairPriors
from hbiqtl.scan.locus import Batch, Locus
from hbiqtl.store.tables import column_of, rows_of

MIN_SHARED_VARIANTS = 0.02
"""Of the sparser set. Two genome builds share a few in a thousand by chance."""


@dataclass(frozen=True)
class _Type:
    number: int
    place: int
    """Among the bulk's types."""
    design: Design
    columns: np.ndarray
    adjustment: Adjustment


class DonorPriors:
    CPG_MATCHING = (
        "They are matched by position, so check that the genome builds agree, and that both "
        "count from 1."
    )
    VARIANT_MATCHING = (
        "They are matched by position and alleles, so check that the genome builds agree."
    )

    def __init__(self, folder: PriorsFolder, places: dict[int, int]) -> None:
        self.folder, arrays = folder, folder.data.read_types()
        notes, self.types = list(folder.notes["types"].values()), []
        for k, place in places.items():
            basis = arrays[f"basis_{k}"]
            design = make_design(np.ones((basis.shape[1], 1)))._replace(basis=basis)
            adjustment = Adjustment(notes[k]["pairs_tested"], arrays.get(f"q_values_{k}"))
            self.types.append(_Type(k, place, design, arrays[f"columns_{k}"], adjustment))

    def types_without_cpgs(self, contigs: Iterable[Cpgs]) -> list[int]:
        """The types, by number, that have a value at none of these CpGs."""
        lacking = [kind.number for kind in self.types]
        for cpgs in contigs:
            for sites in self._tables_near(cpgs, "sites"):
                shared = np.isin(integers_of(sites, "pos"), cpgs.pos)
                lacking = [
                    k for k in lacking if np.isnan(rows_of(sites, f"values_{k}")[shared]).all()
                ]
                if not lacking:
                    return []
        return lacking

    def has_data(self, cpgs: Cpgs) -> np.ndarray:
        known = [integers_of(sites, "pos") for sites in self._tables_near(cpgs, "sites")]
        return np.isin(cpgs.pos, np.concatenate([np.empty(0, np.int64), *known]))

    def shares_variants(self, cpg: Cpgs, ours: Variants) -> bool:
        """Whether the donors have a fair share of the variants in one CpG's window."""
        for theirs in self._tables_near(cpg, "variants"):
            own, match = _match(ours, slice(None), theirs)
            if (match.index >= 0).sum() > MIN_SHARED_VARIANTS * min(
                len(ours), own.stop - own.start
            ):
                return True
        return False

    def _tables_near(self, cpgs: Cpgs, name: str) -> Iterator[pa.Table]:
        for chunk in self.folder.chunks_near(cpgs.contig, cpgs.pos[0], cpgs.pos[-1]):
            yield self.folder.data.read(f"{chunk}.{name}")

    def for_locus(self, locus: Locus) -> "DonorLocus":
        return DonorLocus(self, locus)


def _match(ours: Variants, rows: slice, theirs: pa.Table) -> tuple[slice, Match]:
    """The donors' variants that lie among ours, and the place in those of each of our `rows`."""
    pos = integers_of(theirs, "pos")
    own = slice(*map(int, between(pos, ours.pos[0], ours.pos[-1])))
    ref, alt = column_of(theirs, "ref")[own], column_of(theirs, "alt")[own]
    return own, match_variants(ours.pos[rows], ours.ref[rows], ours.alt[rows], pos[own], ref, alt)


class DonorLocus:
    """Rows follow the locus's CpGs or variants, and dosages count the bulk cohort's ALT."""

    def __init__(self, source: DonorPriors, locus: Locus) -> None:
        self.types, self._locus, folder = source.types, locus, source.folder
        self._numbers = [kind.number for kind in self.types]
        self.window: int = folder.notes["window"]
        cpgs, variants, count = locus.cpgs, locus.variants, len(self.types)
        self.values = [np.full((len(cpgs), len(t.columns)), np.nan) for t in self.types]
        self.correlation = np.tile(np.eye(count), (len(cpgs), 1, 1))
        self.usable = np.zeros((len(variants), count), bool)
        self._dosages = np.zeros((len(variants), len(folder.notes["donors"])), np.float32)
        self._sign = np.zeros(len(variants), np.int8)
        self._placed = np.zeros(len(variants), bool)
        reach, strong = locus.dataset.window, [np.empty((2, 0), np.int64)]
        for chunk in folder.chunks_near(cpgs.contig, cpgs.pos[0] - reach, cpgs.pos[-1] + reach):
            site_of = self._take_sites(folder.data.read(f"{chunk}.sites"))
            variant_of = self._take_variants(folder.data.read(f"{chunk}.variants"))
            if (site_of >= 0).any():
                strong.append(
                    self._strong(folder.data.read(f"{chunk}.strong"), site_of, variant_of)
                )
        cpg, variant = np.hstack(strong)
        self.strong = np.divmod(np.unique(cpg * len(variants) + variant), max(len(variants), 1))
        self.present = np.column_stack([~np.isnan(own).all(axis=1) for own in self.values])
        everyone = self._dosages.shape[1]
        self.dosages = [
            self._dosages if len(t.columns) == everyone else self._dosages.take(t.columns, axis=1)
            for t in self.types
        ]

    def _take_sites(self, sites: pa.Table) -> np.ndarray:
        cpgs, ids = self._locus.cpgs, column_of(sites, "cpg_id")
        found = match_sites(cpgs.pos, cpgs.ids, integers_of(sites, "pos"), ids)
        own = np.flatnonzero(found >= 0)
        for kind, values in zip(self.types, self.values, strict=True):
            values[own] = rows_of(sites, f"values_{kind.number}")[found[own]]
        flat, numbers = rows_of(sites, "correlation"), self._numbers
        size = round(flat.shape[1] ** 0.5)
        self.correlation[own] = flat.reshape(-1, size, size)[found[own]][:, numbers][..., numbers]
        return found

    def _take_variants(self, theirs: pa.Table) -> np.ndarray:
        ours, pos = self._locus.variants, integers_of(theirs, "pos")
        found = np.full(len(ours), -1)
        if not len(ours) or not len(pos):
            return found
        a = slice(*map(int, between(ours.pos, pos[0], pos[-1])))
        b, match = _match(ours, a, theirs)
        found[a] = np.where(match.index >= 0, match.index + b.start, -1)
        own = np.flatnonzero(found >= 0)
        self._placed[a] |= np.isin(ours.pos[a], pos[b])
        self._sign[own] = match.sign[own - a.start]
        self._dosages[own] = rows_of(theirs, "dosages").take(found[own], axis=0)
        flipped = own[self._sign[own] < 0]
        self._dosages[flipped] = 2 - self._dosages[flipped]
        self.usable[own] = rows_of(theirs, "usable").take(found[own], axis=0)[:, self._numbers]
        return found

    def _strong(self, pairs: pa.Table, site_of: np.ndarray, variant_of: np.ndarray) -> np.ndarray:
        used = np.isin(integers_of(pairs, "type"), self._numbers)
        pair, cpg = equal_pairs(integers_of(pairs, "site")[used], site_of)
        kept, variant = equal_pairs(integers_of(pairs, "variant")[used][pair], variant_of)
        return np.array([cpg[kept], variant])

    def counts(self, seen: int) -> dict[str, int]:
        locus = self._locus
        new, mismatched = locus.variants.pos > seen, self._placed & (self._sign == 0)
        window = min(self.window, locus.dataset.window)
        first, stop = window_bounds(locus.variants.pos, locus.cpgs.pos, window)
        patterns, pairs = self.present @ (1 << np.arange(len(self.types))), 0
        for pattern, example in zip(*np.unique(patterns, return_index=True), strict=True):
            before = np.r_[0, np.cumsum(self.usable @ self.present[example])]
            pairs += int((before[stop] - before[first])[patterns == pattern].sum())
        return {
            "priors.cpgs_matched": int(np.count_nonzero(patterns)),
            "priors.variants_matched": int(np.count_nonzero(self._sign[new])),
            "priors.alleles_flipped": int(np.count_nonzero(self._sign[new] < 0)),
            "priors.alleles_mismatched": int(np.count_nonzero(mismatched[new])),
            "priors.pairs_with_data": pairs,
        }

    def for_pairs(self, batch: Batch, cpg: np.ndarray, variant: np.ndarray) -> PairPriors:
        shape = (len(cpg), batch.locus.design.n_types)
        mean, variance = np.zeros((2, *shape))
        beta, se = np.full((2, *shape), np.nan)
        near = np.abs(batch.distance(cpg, variant)) <= self.window
        for k, kind in enumerate(self.types):
            present = self.present[batch.span, k]
            pairs = np.flatnonzero(near & present[cpg] & self.usable[variant, k])
            if not len(pairs):
                continue
            mixing = m_scale = self.values[k][batch.span][present]
            if batch.locus.dataset.scale != "as-is":
                # Divided as the bulk's values are, by the bulk's mean, so that effects compare.
                mixing = beta_values(m_scale) / mixing_divisor(batch.mean_beta[present, None])
            cells, row = SortedType.of(kind.design, m_scale, mixing), np.cumsum(present) - 1
            effects = cells.effects(self.dosages[k], row[cpg[pairs]], variant[pairs])
            weights, at = effects.weights(kind.adjustment), (pairs, kind.place)
            mean[at], variance[at] = prior_moments(weights, effects.beta[0], effects.se[0])
            beta[at], se[at] = effects.beta[1], effects.likelihood_se()
        correlation, group = self._correlations(batch)
        return PairPriors(HbiPrior(mean, variance, correlation, group[cpg] * near), beta, se)

    def _correlations(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The batch's distinct R, the identity first, and each CpG's place among them."""
        own = self.correlation[batch.span]
        correlated = np.count_nonzero(own, axis=(1, 2)) > own.shape[1]
        whole = np.tile(np.eye(batch.locus.design.n_types), (1 + correlated.sum(), 1, 1))
        places = np.array([kind.place for kind in self.types])
        whole[1:, places[:, None], places] = own[correlated]
        return whole, np.cumsum(correlated) * correlated
