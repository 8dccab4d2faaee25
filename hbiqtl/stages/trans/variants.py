"""Which variants are tested, in which chunks, and how many tests they count as."""

import logging
import math
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples
from hbiqtl.genome.places import Genome
from hbiqtl.inputs.genotypes import Variants
from hbiqtl.inputs.tables import read_ids
from hbiqtl.inputs.variant_ids import parse_ids
from hbiqtl.models.scan.dosages import Dosages
from hbiqtl.models.scan.linkage import count_tests
from hbiqtl.parallel.tasks import run_tasks
from hbiqtl.scan.locus import testable
from hbiqtl.scan.plan import DOSAGE_BYTES, WORKER_BASE_BYTES
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Trans
from hbiqtl.stages.trans.cpgs import trans_design
from hbiqtl.store.atomic import read_json, write_json
from hbiqtl.store.tables import read_arrow, write_arrow

log = logging.getLogger(__name__)

MAX_CHUNK_VARIANTS = 2**14
GENOME_WIDE_Z = 7.6


class TransPlan:
    """An entry of the cache. Chunk c has the rows bounds[c]:bounds[c + 1], all of one contig."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.variants = folder, read_arrow(folder / "variants.arrow")
        stored = read_json(folder / "plan.json")
        self.bounds: list[int] = stored["bounds"]
        self.n_tests: float = stored["n_tests"]
        self.contigs = [self.variants["contig"][start].as_py() for start in self.bounds[:-1]]
        self.costs: list[int] = np.diff(self.bounds).tolist()

    @classmethod
    def of(cls, run: OpenRun, settings: Trans) -> "TransPlan":
        wanted, path = list(settings.variant), settings.variant_list
        if path and not (wanted := wanted + read_ids(path)):
            raise InputError(f"{path}: lists no variant.")

        def build(folder: Path) -> None:
            variants = run.dataset.genotypes.everywhere(settings)
            variants = _named(run, variants, wanted) if wanted else variants
            bounds = _bounds(variants, len(run.dataset.samples))
            write_arrow(folder / "variants.arrow", variants)
            work, tasks = partial(_count, run, folder), [slice(*own) for own in pairwise(bounds)]
            memory = WORKER_BASE_BYTES + DOSAGE_BYTES
            if not (n_tests := sum(run_tasks(work, tasks, settings, "LD", memory))):
                raise InputError(f"{settings.run}: no variant is left to test.")
            write_json(folder / "plan.json", {"bounds": bounds, "n_tests": n_tests})

        return cls(run.cache.entry("trans-variants", sorted(set(wanted)), build))


def read_chunk(run: OpenRun, rows: pa.Table) -> tuple[Variants, Dosages]:
    """Those of a chunk's variants that the covariates do not determine."""
    variants = run.read(rows["contig"][0].as_py(), rows["pos"].to_numpy(), rows["variant_id"])[0]
    return testable(trans_design(run.dataset), variants)[:2]


def _count(run: OpenRun, folder: Path, rows: slice) -> float:
    variants, dosages = read_chunk(run, read_arrow(folder / "variants.arrow")[rows])
    return float(count_tests(dosages, np.array([0]), np.array([len(variants)]), GENOME_WIDE_Z)[0])


def _bounds(variants: pa.Table, n_samples: int) -> list[int]:
    # Dosages are held four times over: as read, as chosen, as tags, and in hotspots' sums.
    most, bounds = max(min(MAX_CHUNK_VARIANTS, DOSAGE_BYTES // (16 * n_samples)), 1), [0]
    for stop in pc.run_end_encode(variants["contig"].combine_chunks()).run_ends.to_pylist():
        count = math.ceil((stop - bounds[-1]) / most)
        bounds += np.linspace(bounds[-1], stop, count + 1).round().astype(int)[1:].tolist()
    return bounds


def _named(run: OpenRun, variants: pa.Table, names: list[str]) -> pa.Table:
    """A name that is no variant's ID may give a position, and then means every variant there."""
    wanted, genome = pa.array(names), Genome(run.dataset.contigs.values(), run.folder.autosomes)
    by_id = pc.is_in(wanted, variants["variant_id"]).to_numpy(zero_copy_only=False)
    parsed = parse_ids(wanted)
    at = genome.places(parsed["chrom"], np.nan_to_num(parsed["pos"].to_numpy(), nan=-1).astype(int))
    places = genome.places(variants["contig"], variants["pos"].to_numpy())
    absent = wanted.filter(~by_id & ~np.isin(at, places)).to_pylist()
    why = f"are absent from the genotypes or fail their filters: {examples(absent)}"
    if len(absent) == len(names):
        raise InputError(f"{run.path}: all the variants asked for {why}.")
    if absent:
        log.warning("%s of the variants asked for %s", f"{len(absent):,}", why)
    chosen = pc.is_in(variants["variant_id"], wanted).to_numpy() | np.isin(places, at[~by_id])
    return variants.filter(chosen)
