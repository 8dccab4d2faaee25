"""The sorted samples of one or more matrices, on one list of CpGs."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.dataset.beta_matrix import read_beta
from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import first_repeat
from hbiqtl.inputs.matrix import Matrix, open_matrix
from hbiqtl.inputs.probes import ProbeIndex
from hbiqtl.inputs.sample_sheet import SampleSheet, SortedSample, read_sample_sheet
from hbiqtl.settings.markers import SelectModels


@dataclass(frozen=True)
class Group:
    name: str
    samples: list[SortedSample]
    values: np.ndarray
    """(CpGs, samples) beta values, NaN where missing."""

    def types(self, cell_types: Sequence[str]) -> np.ndarray:
        return np.array([cell_types.index(sample.cell_type) for sample in self.samples], int)

    @property
    def donors(self) -> np.ndarray | None:
        donors = [sample.donor for sample in self.samples]
        return None if None in donors else np.array(donors)


@dataclass(frozen=True)
class Study:
    ids: pa.StringArray
    chrom: pa.StringArray
    pos: np.ndarray
    groups: list[Group]
    scales: list[str]
    """What each file held: beta or m."""


@dataclass(frozen=True)
class SortedFiles:
    """Matrices and the sheet's samples that are in them. Only their heads have been read."""

    matrices: list[Matrix]
    sheet: SampleSheet
    samples: list[SortedSample]

    @classmethod
    def open(
        cls, paths: Sequence[Path], sheet_path: Path, settings: SelectModels, *, needs_group: bool
    ) -> "SortedFiles":
        matrices = [open_matrix(path, settings.first_base) for path in paths]
        assayed = {name for matrix in matrices for name in matrix.samples}
        sheet = read_sample_sheet(
            sheet_path, assayed, settings.group, settings.dropped_labels(), needs_group=needs_group
        )
        listed = {sample.name for sample in sheet.samples}
        for matrix in matrices:
            if listed.isdisjoint(matrix.samples):
                raise InputError(
                    f"{matrix.path}: has no sample to use. Its samples are "
                    f"{examples(matrix.samples, 3)}; "
                    f"{sheet_path} has {examples(sorted(listed), 3)}."
                )
        found = [name for matrix in matrices for name in matrix.samples if name in listed]
        if repeated := first_repeat(found):
            holders = [str(matrix.path) for matrix in matrices if repeated in matrix.samples]
            raise InputError(
                f"{' and '.join(holders[:2])}: both have sample {shown(repeated)}. "
                "Give each sample its own ID."
            )
        present = set(found)
        return cls(matrices, sheet, [sample for sample in sheet.samples if sample.name in present])

    @property
    def cell_types(self) -> list[str]:
        return sorted({sample.cell_type for sample in self.samples})

    @property
    def group_names(self) -> list[str]:
        return sorted({sample.group for sample in self.samples})

    @property
    def names(self) -> set[str]:
        return {name for matrix in self.matrices for name in matrix.samples}

    def require_every_type(self, sheet_path: Path) -> None:
        counts = Counter((sample.group, sample.cell_type) for sample in self.samples)
        for group in self.group_names:
            if lacking := [name for name in self.cell_types if not counts[group, name]]:
                raise InputError(
                    f"{sheet_path}: group {shown(group)} has no sample of {examples(lacking)}. "
                    "Leave that out with --drop-types, or pool the groups with --group none."
                )

    def read(self, threads: int) -> Study:
        """All the CpGs of any matrix, in the order first met."""
        by_group = sorted(self.samples, key=lambda sample: sample.group)
        columns = self._columns(by_group)
        parts = [
            read_beta(matrix, [by_group[i].name for i in own], threads)
            for matrix, own in zip(self.matrices, columns, strict=True)
        ]
        scales = [part.scale for part in parts]
        ids, chrom, pos, values = parts[0].ids, parts[0].chrom, parts[0].pos, parts[0].values
        if len(parts) > 1:
            ids, rows = self._join([part.ids for part in parts])
            first = np.unique(np.concatenate(rows), return_index=True)[1]
            chrom = pa.concat_arrays([part.chrom for part in parts]).take(first)
            pos = np.concatenate([part.pos for part in parts])[first]
            values = np.full((len(ids), len(by_group)), np.nan)
            for own_rows, own in zip(rows, columns, strict=True):
                values[own_rows[:, None], own] = parts.pop(0).values
        return Study(ids, chrom, pos, _groups(by_group, values), scales)

    def read_at(self, ids: pa.Array, cell_types: Collection[str], threads: int) -> list[Group]:
        """Just these CpGs and cell types."""
        samples = [sample for sample in self.samples if sample.cell_type in cell_types]
        samples.sort(key=lambda sample: sample.group)
        values = np.full((len(ids), len(samples)), np.nan)
        for matrix, own in zip(self.matrices, self._columns(samples), strict=True):
            if own and len(ids):
                names = [samples[i].name for i in own]
                values[:, own] = read_beta(matrix, names, threads, ids.to_pylist()).at(ids)
        return _groups(samples, values)

    def _join(self, lists: list[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
        """The matrices' CpGs as one list, and each matrix's rows in it."""
        ids, rows = lists[0], [np.arange(len(lists[0]))]
        for matrix, own in zip(self.matrices[1:], lists[1:], strict=True):
            found = ProbeIndex(ids).find(own)
            if (found < 0).all():
                raise InputError(
                    f"{matrix.path}: has no CpG of {self.matrices[0].path}. It has "
                    f"{examples(own[:2].to_pylist())}; that has {examples(ids[:2].to_pylist())}."
                )
            # Of EPICv2 replicates that meet one CpG, its namesake joins it, or else the first.
            order = np.argsort(pc.index_in(own, ids).is_null().to_numpy(False), kind="stable")
            new = np.ones(len(own), bool)
            new[order[np.unique(found[order], return_index=True)[1]]] = False
            new |= found < 0
            rows.append(np.where(new, len(ids) + np.cumsum(new) - 1, found))
            ids = pa.concat_arrays([ids, own.filter(new)])
        return ids, rows

    def _columns(self, samples: list[SortedSample]) -> list[list[int]]:
        holds = [set(matrix.samples) for matrix in self.matrices]
        return [[i for i, sample in enumerate(samples) if sample.name in own] for own in holds]


def _groups(samples: list[SortedSample], values: np.ndarray) -> list[Group]:
    """`samples` are sorted by group, so each group's values are a view."""
    groups, start = [], 0
    for name, count in Counter(sample.group for sample in samples).items():
        own = slice(start, start := start + count)
        groups.append(Group(name, samples[own], values[:, own]))
    return groups
