"""Who is haploid on a contig, and whether their dosages run to 1 or to 2.

A bare dosage, which has no call beside it, shows neither. So both are decided once, from records
all along the contig, and never from the region that is being read.
"""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hbiqtl.errors import InputError
from hbiqtl.genome.contigs import PARTLY_HAPLOID
from hbiqtl.inputs.genotypes.calls import (
    BARE_DOSAGE,
    DIPLOID,
    HAPLOID_CALL,
    HAPLOID_DOSAGE,
    MAX_POSITION,
    Calls,
    Reader,
    batches,
)
from hbiqtl.inputs.genotypes.filters import PASSED
from hbiqtl.inputs.genotypes.spread import extent

# Where PAR1 ends and PAR2 begins, in GRCh37 and GRCh38. Males are diploid there, so each zone
# between two of these has a scale of its own.
_ZONE_EDGES = (0, 2_699_520, 2_781_479, 154_931_043, 155_701_382, MAX_POSITION)
_CORE = 2
_PLACES, _RECORDS_PER_PLACE = 400, 25
_LD_DISTANCE = 50_000
# Files round dosages.
_MAX_HAPLOID_DOSAGE = 1.01
# To tell males from dosages alone, a female must be expected to exceed 1 at this many places.
_MIN_EXPECTED = 20
# A kind of cell that makes up less of a person's is a stray, or lies in another species' PAR.
_MIN_FRACTION = 0.15
_WHOLLY_HAPLOID = ("Y", "MT", "W")


@dataclass(frozen=True)
class _Survey:
    """Of one zone. Each array has a value for each person."""

    has_records: bool
    has_haploid_above_one: bool
    haploid_calls: np.ndarray
    diploid_calls: np.ndarray
    bare_dosages: np.ndarray
    bare_above_one: np.ndarray
    """At how many places a bare dosage exceeds 1."""
    expected_above_one: float
    """For a diploid, at least."""


@dataclass
class Ploidy:
    path: Path
    reader: Reader
    contig: str
    key: str
    n_samples: int
    infer_males: bool

    def settle(self, calls: Calls) -> Calls:
        """Put every dosage on the scale 0 to 2, and leave 1 in `ploidy` for haploids, else 0."""
        shown = calls.ploidy
        if not shown.any():
            return calls
        halved, bare = shown == HAPLOID_DOSAGE, (shown == BARE_DOSAGE) & ~np.isnan(calls.values)
        if self.key not in PARTLY_HAPLOID:
            bare[(shown == BARE_DOSAGE).all(axis=1)] = False
        is_haploid = halved | (shown == HAPLOID_CALL)
        if halved.any() or bare.any():
            runs_to_one, is_halved = self._decision
            zones = np.searchsorted(_ZONE_EDGES, calls.alleles.pos) - 1
            halved = (halved | (bare & is_halved[zones])) & runs_to_one
            calls.values[halved] *= 2
            is_haploid |= halved
        shown[:] = is_haploid
        return calls

    @functools.cached_property
    def _decision(self) -> tuple[bool, np.ndarray]:
        """Whether haploids' dosages run to 1, and (zones, people) whose bare ones are of those."""
        zones = [self._survey(low + 1, high) for low, high in itertools.pairwise(_ZONE_EDGES)]
        # A file may hold only an end of the contig.
        main = next((zone for zone in (zones[_CORE], *zones) if zone.has_records), zones[_CORE])
        if main.haploid_calls.any() or not self.infer_males:
            haploids = main.haploid_calls > _MIN_FRACTION * main.diploid_calls
        elif self.key in _WHOLLY_HAPLOID:
            haploids = np.ones(self.n_samples, bool)
        else:
            haploids = self._males(main)
        fits = np.array([not zone.bare_above_one[haploids].any() for zone in zones])
        runs_to_one = not any(zone.has_haploid_above_one for zone in zones)
        return runs_to_one, np.outer(fits & ~main.bare_above_one[haploids].any(), haploids)

    def _males(self, zone: _Survey) -> np.ndarray:
        """Where there are no calls: those whose dosages never exceed 1, though a female's would."""
        if zone.diploid_calls.any():
            return np.zeros(self.n_samples, bool)
        found, expected = zone.bare_above_one, zone.expected_above_one
        males = (zone.bare_dosages > 0) & (found <= _MIN_FRACTION * expected)
        if males.any() and (expected < _MIN_EXPECTED or found[males].any()):
            raise InputError(
                f"{self.path}: {males.sum():,} of {self.n_samples:,} samples seldom or never have "
                f"a dosage above 1 on {self.contig}, and DS alone does not settle whether they are "
                "males on a scale of 0 to 1. Give a file that has GT too or, if males run from 0 "
                "to 2, add --x-dosages as-written."
            )
        return males

    def _survey(self, start: int, end: int) -> _Survey:
        haploid, diploid, bare, above_one = np.zeros((4, self.n_samples), int)
        doubled, expected = False, 0.0
        first, last = extent(self.reader, self.contig, start, end) or (1, 0)
        step = max(_LD_DISTANCE, (last - first) // _PLACES + 1)
        # A short zone has few places, so more is read at each.
        count = _PLACES * _RECORDS_PER_PLACE // ((last - first) // step + 1 or 1)
        for place in range(first, last + 1, step):
            records = self.reader.records(self.contig, place, min(place + step - 1, last))
            exceeds, copies = np.zeros(self.n_samples, bool), 0.0
            for batch in batches(itertools.islice(records, count), self.n_samples):
                calls = self.reader.decode(self.contig, batch)
                values, shown = (a[calls.reasons == PASSED] for a in (calls.values, calls.ploidy))
                haploid += ((shown == HAPLOID_CALL) | (shown == HAPLOID_DOSAGE)).sum(0)
                diploid += (shown == DIPLOID).sum(0)
                bare += ((shown == BARE_DOSAGE) & ~np.isnan(values)).sum(0)
                is_high = values > _MAX_HAPLOID_DOSAGE
                doubled |= bool((is_high & (shown == HAPLOID_DOSAGE)).any())
                exceeds |= (is_high & (shown == BARE_DOSAGE)).any(0)
                copies = np.nansum(values, 1).max(initial=copies)
            above_one += exceeds
            # Neighbours are in LD, so a place counts once, by its commonest ALT.
            expected += (copies / (2 * self.n_samples)) ** 2
        return _Survey(first <= last, doubled, haploid, diploid, bare, above_one, expected)
