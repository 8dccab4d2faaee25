"""Sequenced samples, one file each, as one matrix of beta values.

Callers do not all sort their output, nor order chromosomes alike. So each file is read once into a
scratch file, filed by bin of the genome, and the bins are then merged one at a time.
"""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from hbiqtl.errors import InputError, shown
from hbiqtl.genome.contigs import MAX_AUTOSOMES, contig_key
from hbiqtl.inputs.bisulfite_formats import FORMATS, Counts, CountsFile
from hbiqtl.inputs.fields import first_repeat, is_missing
from hbiqtl.inputs.limits import MAX_CPGS, MAX_SAMPLES, require_within
from hbiqtl.inputs.matrix import Block, site_ids
from hbiqtl.inputs.tables import map_labels, read_table, stream_table

logger = logging.getLogger(__name__)

PSEUDO_COUNT = 1
"""Added to the methylated and to the unmethylated reads."""

_SAMPLE_NAMES = ("sample", "sample_id", "sample_name", "donor", "donor_id", "iid", "id")
_FILE_NAMES = ("file", "path", "filename", "file_name", "file_path")
_RECORD = np.dtype([("pos", "i4"), ("methylated", "u4"), ("total", "u4"), ("unstranded", "?")])
_BIN_BITS = 26
"""A bin has 2^26 base pairs x samples: about a million rows of a whole-genome study."""


class Sheet(NamedTuple):
    """By sample."""

    files: dict[str, Path]
    formats: dict[str, str]
    """Those that it names."""


def read_sheet(path: Path) -> Sheet:
    """A relative path starts from the sheet's folder. A matrix lists no files."""
    if stream_table(path).find(*_FILE_NAMES) is None:
        return Sheet({}, {})
    table = read_table(path)
    samples = table.text(*_SAMPLE_NAMES)
    files = [path.parent / name for name in table.text(*_FILE_NAMES)]
    if not samples or "" in samples:
        raise InputError(f"{path}: needs a row for each sample, with its ID and its file.")
    if repeated := first_repeat(samples):
        raise InputError(f"{path}: lists sample {shown(repeated)} twice. Keep one row.")
    require_within(path, len(samples), MAX_SAMPLES, "samples", "Split the cohort.")
    # Unlike Path.is_file, this takes a name that is too long as absent.
    if absent := [str(file) for file in files if not os.path.isfile(file)]:  # noqa: PTH113
        raise InputError(f"{path}: lists files that do not exist: {', '.join(absent[:3])}.")
    if repeated := first_repeat(str(file.resolve()) for file in files):
        raise InputError(f"{path}: lists {repeated} for two samples.")
    named = zip(samples, [] if table.find("format") is None else table.text("format"), strict=False)
    formats = {sample: name.lower() for sample, name in named if not is_missing(name)}
    for name in set(formats.values()) - FORMATS.keys():
        raise InputError(f"{path}: the format {shown(name)} is not one of {', '.join(FORMATS)}.")
    return Sheet(dict(zip(samples, files, strict=True)), formats)


class Bisulfite:
    """Has the interface of `Matrix`. CpGs are named chromosome:position."""

    has_positions = True

    def __init__(self, sheet: Sheet, min_coverage: int, scratch: Path | None = None) -> None:
        """scratch: a folder with room for 13 bytes a covered row; by default the system's."""
        files, formats = sheet
        self._files = {name: CountsFile(path, formats.get(name)) for name, path in files.items()}
        self.samples, self.path = list(files), next(iter(files.values()))
        self._min_coverage, self._scratch = max(min_coverage, 1), scratch

    def blocks(self, samples: Sequence[str] | None = None, threads: int = 1) -> Iterator[Block]:
        """CpGs that some sample covers well enough, in order within each chromosome."""
        samples = self.samples if samples is None else samples
        kept = thin = other_rows = 0
        with tempfile.TemporaryFile(dir=self._scratch, buffering=0) as scratch:
            store = _Bins(scratch, max(_BIN_BITS - len(samples).bit_length(), 4))
            for column, sample in enumerate(samples):
                for counts in self._files[sample].read(threads):
                    store.add(column, counts)
                    other_rows += counts.other_rows
            for contig, records, columns in store.read():
                pos, methylated, total = _merged(records, columns, len(samples))
                covered = total >= self._min_coverage
                beta = (methylated + PSEUDO_COUNT) / (total + 2 * PSEUDO_COUNT)
                keep = np.count_nonzero(covered, axis=1) > 0
                pos, values = pos[keep], np.where(covered, beta, np.nan)[keep]
                kept, thin = kept + len(pos), thin + len(keep) - len(pos)
                require_within(self.path, kept, MAX_CPGS, "sites or more", "Keep only CpGs.")
                if len(pos):
                    chrom = pa.repeat(pa.scalar(contig), len(pos))
                    yield Block(site_ids(chrom, pos), chrom, pos, values)
        if not kept:
            raise InputError(
                f"{self.path} and the files listed with it: no CpG has {self._min_coverage} reads "
                "in any sample. Lower the minimum coverage."
            )
        logger.info(
            f"Bisulfite files: {kept:,} CpGs, and {thin:,} left out with under "
            f"{self._min_coverage} reads in every sample. {other_rows:,} rows were of other "
            "contexts or modifications."
        )


class _Bins:
    """Records on disk, found again by contig and bin."""

    def __init__(self, file: IO[bytes], bits: int) -> None:
        self._file, self._bits = file, bits
        self._contigs: dict[str, int] = {}
        self._runs: list[np.ndarray] = []
        """Rows of bin, column, first record and count."""
        self._size = 0

    def add(self, column: int, counts: Counts) -> None:
        contigs = map_labels(counts.chrom, self._contig_number, np.int64)
        bins = (contigs << 32) | (counts.pos.astype(np.int64) >> self._bits)
        order = np.flatnonzero(counts.total > 0)
        order = order[np.argsort(bins[order], kind="stable")]
        records = np.empty(len(order), _RECORD)
        for name in _RECORD.names or ():
            records[name] = getattr(counts, name)[order]
        starts = np.flatnonzero(np.diff(bins[order], prepend=-1))
        lengths = np.diff(starts, append=len(order))
        columns = np.full(len(starts), column)
        self._runs.append(
            np.column_stack([bins[order[starts]], columns, self._size + starts, lengths])
        )
        self._size += len(records)
        try:
            records.tofile(self._file)
        except OSError as error:
            raise InputError(
                f"No room for the bisulfite counts in the scratch folder ({error})."
            ) from None

    def _contig_number(self, name: str) -> int:
        # Callers use the reference's names, in which 23 is never X.
        return self._contigs.setdefault(contig_key(name, MAX_AUTOSOMES), len(self._contigs))

    def read(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each bin's contig, records and their columns. Neighbouring bases stay together."""
        runs = np.concatenate([np.empty((0, 4), np.int64), *self._runs])
        runs = runs[np.argsort(runs[:, 0], kind="stable")]
        bins, starts = np.unique(runs[:, 0], return_index=True)
        names, present = list(self._contigs), set(bins.tolist())
        held_records, held_columns = np.empty(0, _RECORD), np.empty(0, np.int64)
        for number, own in zip(bins.tolist(), np.split(runs, starts)[1:], strict=True):
            stored = [self._records(first, count) for first, count in own[:, 2:].tolist()]
            records = np.concatenate([held_records, *stored])
            columns = np.concatenate([held_columns, np.repeat(own[:, 1], own[:, 3])])
            edge = ((number & 0xFFFFFFFF) + 1) << self._bits
            if number + 1 in present:
                near = set(records["pos"][records["pos"] >= edge - 1000].tolist())
                while edge - 1 in near:
                    edge -= 1
            hold = records["pos"] >= edge
            held_records, held_columns = records[hold], columns[hold]
            if hold.any():
                records, columns = records[~hold], columns[~hold]
            if len(records):
                yield names[number >> 32], records, columns

    def _records(self, first: int, count: int) -> np.ndarray:
        self._file.seek(first * _RECORD.itemsize)
        return np.frombuffer(self._file.read(count * _RECORD.itemsize), _RECORD)


def _merged(
    records: np.ndarray, columns: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The CpGs' positions, and their (CpGs, samples) methylated and total reads."""
    bases, base_of = np.unique(records["pos"], return_inverse=True)
    owner = base_of - (_is_second_of_pair(bases)[base_of] & records["unstranded"])
    used = np.bincount(owner, minlength=len(bases)) > 0
    cell = (np.cumsum(used) - 1)[owner] * width + columns
    methylated, total = (
        np.bincount(cell, records[name], used.sum() * width).reshape(-1, width)
        for name in ("methylated", "total")
    )
    return bases[used].astype(np.int64), methylated, total


def _is_second_of_pair(bases: np.ndarray) -> np.ndarray:
    """Without strands, neighbouring bases are a CpG's two cytosines; an odd run is unclear."""
    starts = np.flatnonzero(np.diff(bases, prepend=bases[0] - 2) > 1)
    lengths = np.diff(starts, append=len(bases))
    place = np.arange(len(bases)) - np.repeat(starts, lengths)
    return (place % 2 == 1) & np.repeat(lengths % 2 == 0, lengths)
