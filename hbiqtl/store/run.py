"""A run folder: the scan's record, its plan, and its tables."""

import functools
import shutil
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError
from hbiqtl.settings.scan import Scan
from hbiqtl.store import markers
from hbiqtl.store.atomic import PARTIAL_PREFIX, write_json
from hbiqtl.store.chunks import ChunkedTables, chunk_path
from hbiqtl.store.fingerprints import Moves
from hbiqtl.store.folder import Folder, read_record
from hbiqtl.store.migration import upgrade_scan
from hbiqtl.store.origins import differences
from hbiqtl.store.tables import read_parquet

TABLES = ("pairs", "evidence", "variants", "cpg_stats", "qc/histograms", "qc/dropped_variants")
UNTESTED = "cpg_stats/untested.parquet"
SAMPLE_SCORES = "qc/samples.parquet"


class Chunk(NamedTuple):
    start: int
    stop: int
    """Rows start:stop of the CpGs that were planned."""
    cost: int
    variants: int
    """Those in its windows."""


class RunFolder(Folder):
    """`scan` is run.json. It names the samples, so only its owner can read it."""

    @functools.cached_property
    def scan(self) -> dict[str, Any]:
        scan = self.stored_scan()
        if scan is None:
            raise InputError(f"{self.path}: no run.json here, so this is not a folder from `fit`.")
        return scan

    @property
    def settings(self) -> Scan:
        """As `fit` resolved them, with the paths of that time."""
        return Scan.from_json(self.scan["settings"])

    @property
    def cell_types(self) -> list[str]:
        return self.scan["cell_types"]

    @property
    def autosomes(self) -> int:
        """The study's number for `contig_key`."""
        return self.scan["autosomes"]

    @property
    def n_chunks(self) -> int:
        return len(self.scan["chunk_costs"])

    @functools.cached_property
    def chunks(self) -> list[Chunk]:
        """The plan."""
        if "chunk_cpgs" in self.scan:
            cpgs, variants = self.scan["chunk_cpgs"], self.scan["chunk_variants"]
        else:  # Format 1 kept it in the cache.
            windows = [read_parquet(path, ["n_variants"])[0] for path in self.parts("cpg_stats")]
            new = [len(read_parquet(path, ["pos"])) for path in self.parts("variants")]
            cpgs = list(map(len, windows))
            variants = [n + own[0].as_py() for n, own in zip(new, windows, strict=True)]
        bounds = pairwise(accumulate(cpgs, initial=0))
        sizes = zip(bounds, self.scan["chunk_costs"], variants, strict=True)
        return [Chunk(*rows, cost, count) for rows, cost, count in sizes]

    @property
    def scanned(self) -> ChunkedTables:
        path = self.path.absolute()
        return ChunkedTables(
            Folder(path), path / "run.json", self.scan["id"], self.n_chunks, suffix=".parquet"
        )

    def in_reference(self, ids: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """Whether the proportions were estimated from these CpGs; null if they were given."""
        reference = self.scan["estimated"].get("reference")
        if reference is None:
            return pa.nulls(len(ids), pa.bool_())
        return pc.is_in(ids, pa.array(reference["cpgs"], pa.string()))

    def stored_scan(self) -> dict[str, Any] | None:
        path = self.path / "run.json"
        return upgrade_scan(read_record(path)) if path.is_file() else None

    def holds_markers(self, calls: str = "calibrated") -> bool:
        """As against a scan. calls: --calls, which markers have no use for."""
        if self.stored_scan() is not None:
            return False
        if self.record(markers.STAGE) is None:
            raise InputError(f"{self.path}: is not a folder from `fit` or `select-models`.")
        if calls != "calibrated":
            raise InputError(f"{self.path}: holds markers, which have no --calls to choose from.")
        return True

    def moves(self, given: dict[str, Path]) -> Moves:
        scan = self.stored_scan()
        return Moves(given, [(Path(scan["path"]), self.path.resolve())] if scan else [])

    def part(self, table: str, chunk: int) -> Path:
        return chunk_path(self.path, table, chunk)

    def parts(self, table: str) -> list[Path]:
        """In the order of the genome."""
        return [self.part(table, chunk) for chunk in range(self.n_chunks)]

    def require_room(self) -> None:
        """Refuse to begin a scan among files of the user's that have our names."""
        self.require_folder()
        if self.stored_scan() is not None:
            return
        for name in (*TABLES, "qc", "chunks"):
            path = self.path / name
            taken = path.exists() and (not path.is_dir() or any(path.iterdir()))
            # Another shard may have begun the scan since we looked.
            if taken and self.stored_scan() is None:
                raise InputError(f"{path}: exists, but is not from `fit`. Choose another --out.")

    def require_compatible(self, settings: Scan, inputs: dict[str, Any]) -> None:
        """Refuse, by name, settings and inputs that differ from those of a scan already here."""
        stored = self.stored_scan()
        if stored is not None and (changes := differences(stored, settings, inputs)):
            raise self._other_scan("; ".join(changes))

    def start(self, scan: dict[str, Any], overwrite: bool, restart: bool) -> None:
        """Join the scan that is here, or begin one. Call it under `lock`.

        overwrite: replace a different scan. restart: replace even the same one, if it finished.
        """
        self.require_room()
        stored = self.stored_scan()
        if stored is None:
            # The user may have deleted a scan, but not what came of it.
            if self.dependents("fit") and not overwrite:
                raise self._other_scan("its run.json is gone, but not its results")
            self.remove("fit")
        elif stored["id"] == scan["id"] and not (restart and self.record("fit")):
            scan = stored | scan
        elif overwrite:
            self._clear()
        else:
            self.require_compatible(Scan.from_json(scan["settings"]), scan["inputs"])
            raise self._other_scan(f"hbiqtl {stored['versions']['hbiqtl']} planned it otherwise")
        if scan != stored:
            write_json(self.path / "run.json", scan, private=True)
        self.scan = scan

    def finish(self, results: dict[str, Any]) -> None:
        """Add the whole scan's counts to run.json, and sweep up after killed jobs."""
        self.scan = self.scan | results
        write_json(self.path / "run.json", self.scan, private=True)
        self._delete(f"{PARTIAL_PREFIX}*")
        for path in self.path.glob(f"{PARTIAL_PREFIX}*-run.json"):
            path.unlink(missing_ok=True)

    def _other_scan(self, reason: str) -> InputError:
        return InputError(
            f"{self.path} holds another scan: {reason}. Choose another --out, or replace that "
            f"scan with --overwrite{self.cost_of_replacing('fit')}."
        )

    def _clear(self) -> None:
        """Later stages go first, so that a kill leaves nothing that outlives its scan."""
        self.remove("fit")
        part = "part-" + "[0-9]" * 6
        self._delete(f"{part}.json", f"{part}.parquet", f"{PARTIAL_PREFIX}*")
        for name in (UNTESTED, SAMPLE_SCORES):
            (self.path / name).unlink(missing_ok=True)
        for unfinished in self.path.glob("stages/.*.chunks-*"):
            shutil.rmtree(unfinished, ignore_errors=True)

    def _delete(self, *patterns: str) -> None:
        for pattern in patterns:
            for name in ("chunks", "qc", *TABLES):
                for path in (self.path / name).glob(pattern):
                    path.unlink(missing_ok=True)
