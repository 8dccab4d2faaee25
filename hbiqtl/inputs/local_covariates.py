"""Covariates that change along the genome, such as local ancestry."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.genome.contigs import contig_key
from hbiqtl.genome.places import CONTIG_SPAN
from hbiqtl.inputs.fields import only_words
from hbiqtl.inputs.matrix import sample_columns
from hbiqtl.inputs.positions import CHROM_NAMES, END_NAMES, START_NAMES
from hbiqtl.inputs.sample_ids import SampleNames
from hbiqtl.inputs.tables import stream_table

Bounds = tuple[str, int, int]
"""Contig key, 0-based start and end."""


@dataclass
class Track:
    """One covariate: its segments in order, and each one's values."""

    name: str
    segments: list[Bounds] = field(default_factory=list)
    values: list[np.ndarray] = field(default_factory=list)


class LocalCovariates:
    """The segments on which every covariate is given and none changes."""

    def __init__(self, tracks: Sequence[Track]) -> None:
        self.names = [track.name for track in tracks]
        self._values = [track.values for track in tracks]
        contigs = sorted({contig for track in tracks for contig, _, _ in track.segments})
        self._origins = {contig: rank * CONTIG_SPAN for rank, contig in enumerate(contigs)}
        self._edges, covering = _overlay([self._places(track) for track in tracks])
        covered = covering.min(axis=1) >= 0
        self._rows = covering[covered]
        self._numbers = np.r_[-1, np.where(covered, np.cumsum(covered) - 1, -1)]
        """Of the segment that ends at each edge."""

    def _places(self, track: Track) -> np.ndarray:
        """(segments, 2). An end may be any large number, to reach the chromosome's."""
        origins = [[self._origins[contig]] for contig, _, _ in track.segments]
        return np.minimum([bounds for _, *bounds in track.segments], CONTIG_SPAN - 1) + origins

    def __len__(self) -> int:
        return len(self._rows)

    def segment_of(self, contig: str, positions: np.ndarray) -> np.ndarray:
        """The segment of each 1-based position on the contig with this key, or -1."""
        if contig not in self._origins:
            return np.full(len(positions), -1)
        places = positions.astype(np.int64) + self._origins[contig]
        return self._numbers[np.searchsorted(self._edges, places)]

    def values(self, segment: int) -> np.ndarray:
        """(samples, covariates)."""
        assert segment >= 0
        rows = zip(self._values, self._rows[segment], strict=True)
        return np.column_stack([values[row] for values, row in rows]).astype(np.float64)


def _overlay(tracks: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """All starts and ends, and each track's row just after each of them, or -1."""
    edges, covering = np.unique(np.concatenate(tracks)), []
    for starts, ends in (track.T for track in tracks):
        order = np.argsort(starts, kind="stable")
        last = order[np.searchsorted(starts[order], edges, side="right") - 1]
        covering.append(np.where((starts[last] <= edges) & (edges < ends[last]), last, -1))
    return edges, np.column_stack(covering)


class LocalFile:
    """A BED of segments by samples. Opening it reads only the head."""

    def __init__(self, path: Path, names: SampleNames, autosomes: int) -> None:
        self.path, self._table, self._autosomes = path, stream_table(path), autosomes
        table = self._table
        found = [table.find(*group) for group in (CHROM_NAMES, START_NAMES, END_NAMES)]
        self._place = [column for column in found if column is not None]
        if len(self._place) < 3 or not table.head:
            raise InputError(
                f"{path}: needs a header of chr, start, end and sample IDs, and a row for each "
                f"segment; its columns are {examples(table.columns)}."
            )
        columns = sample_columns(table, self._place)
        self.sample_count = len(columns)
        places = list(columns.values())
        resolved = names.resolve(path, list(columns), "donor")
        self.column_of = {donor: places[i] for donor, i in resolved.items()}
        first = table.head[0]
        others = sorted(set(range(len(first))) - {*self._place, *places})
        self._labels = [i for i in others if only_words([first[i]])][:1]

    def read(self, samples: Sequence[str]) -> tuple[list[tuple[Bounds, str, np.ndarray]], int]:
        """Each row's segment, label and values; and how many missing values were filled."""
        chrom, start, end = self._place
        rows, filled = [], 0
        # Equal rows share one array: ancestry stays the same over long runs of windows.
        known: dict[bytes, np.ndarray] = {}
        numbers = [start, end, *(self.column_of[sample] for sample in samples)]
        for block in self._table.blocks([chrom, *self._labels], numbers):
            contigs = block.text[0].to_pylist()
            labels = block.text[1].to_pylist() if self._labels else [""] * len(contigs)
            for contig, label, line in zip(contigs, labels, block.numbers, strict=True):
                (low, high), values = line[:2], line[2:]
                where = f"{self.path}: segment {shown(contig)} {low:.12g}-{high:.12g}"
                if not (0 <= low < high < 2**53 and low.is_integer() and high.is_integer()):
                    raise InputError(f"{where} needs whole numbers, with the start below the end.")
                gaps = ~np.isfinite(values)
                if gaps.all():
                    raise InputError(f"{where} has no values. Remove the row.")
                if gaps.any():
                    values[gaps] = values[~gaps].mean()
                    filled += int(gaps.sum())
                compact = _compact(values)
                data = compact.tobytes()
                shared = known.setdefault(data, np.frombuffer(data, compact.dtype))
                segment = contig_key(contig, self._autosomes), int(low), int(high)
                rows.append((segment, label, shared))
        return rows, filled


def _compact(values: np.ndarray) -> np.ndarray:
    """Counts of alleles take a byte each, and halves two."""
    if np.abs(values).max() < 128:
        for dtype in (np.int8, np.float16):
            if np.array_equal(small := values.astype(dtype), values):
                return small
    return values


def read_local_covariates(
    files: Sequence[LocalFile], samples: Sequence[str]
) -> tuple[LocalCovariates, list[str]]:
    """The covariates of all the files, and notes for the log."""
    notes = []
    per_file = []
    for file in files:
        rows, filled = file.read(samples)
        if filled:
            notes.append(f"{file.path}: {filled:,} missing values took their segment's mean.")
        per_file.append(_tracks(file.path, rows))
    tracks = _joined(per_file)
    if len({track.name for track in tracks}) < len(tracks):
        for number, track in enumerate(tracks, 1):
            track.name += f".{number}"
    covered = [{segment[0] for segment in track.segments} for track in tracks]
    for track, own in zip(tracks, covered, strict=True):
        if absent := sorted(set().union(*covered) - own):
            raise InputError(
                f"--local-covariates: {shown(track.name)} has no segment on chromosome "
                f"{examples(absent)}, where others have. Every chromosome needs the same ones."
            )
    local = LocalCovariates(tracks)
    if not len(local):
        raise InputError(
            f"{files[0].path}: no place has all of the local covariates "
            f"{examples(local.names)}. Give each of them for every segment."
        )
    notes.append(f"Local covariates {', '.join(local.names)} in {len(local):,} segments.")
    return local, notes


def _tracks(path: Path, rows: list[tuple[Bounds, str, np.ndarray]]) -> list[Track]:
    """Rows belong together by label, or else by their order within a segment."""
    rows = sorted(rows, key=lambda row: row[0])
    segments = {segment for segment, _, _ in rows}
    layered = any(a[0] == b[0] and b[1] < a[2] for (a, _, _), (b, _, _) in pairwise(rows))
    # Labels can also name segments: then they differ on every row, or not within a segment.
    labels = {label for _, label, _ in rows}
    labelled = layered and "" not in labels and len({row[:2] for row in rows}) == len(rows)
    labelled &= len(labels) < len(rows) or len(segments) == 1
    stem = path.name.partition(".")[0]
    tracks: dict[str, Track] = {}
    seen: Counter[Bounds] = Counter()
    for segment, label, values in rows:
        seen[segment] += 1
        name = (
            label if labelled else f"{stem}_{seen[segment]}" if len(segments) < len(rows) else stem
        )
        track = tracks.setdefault(name, Track(name))
        contig, start, end = track.segments[-1] if track.segments else ("", 0, 0)
        if contig == segment[0] and segment[1] < end:
            raise InputError(
                f"{path}: segments {start}-{end} and {segment[1]}-{segment[2]} on chromosome "
                f"{shown(contig)} overlap. A position takes one value of each covariate."
            )
        if (contig, end) == segment[:2] and track.values[-1] is values:
            track.segments[-1] = contig, start, segment[2]
        else:
            track.segments.append(segment)
            track.values.append(values)
    return [tracks[name] for name in sorted(tracks)]


def _joined(per_file: list[list[Track]]) -> list[Track]:
    """Files for different chromosomes continue one another; files for the same ones add up."""
    joined: list[tuple[Track, set[str]]] = []
    for tracks in per_file:
        contigs = {segment[0] for track in tracks for segment in track.segments}
        for track in tracks:
            for whole, covered in joined:
                if covered.isdisjoint(contigs):
                    whole.segments += track.segments
                    whole.values += track.values
                    covered |= contigs
                    break
            else:
                joined.append((track, set(contigs)))
    return [track for track, _ in joined]
