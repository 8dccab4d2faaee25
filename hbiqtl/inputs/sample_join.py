"""Joining a study's files by ID: who is in all of them, and why the others are not."""

from collections.abc import Collection, Sequence
from pathlib import Path

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.covariates import incomplete_rows, read_covariates
from hbiqtl.inputs.fields import first_repeat
from hbiqtl.inputs.sample_ids import SampleNames, Side, require_no_lookalike, respelled
from hbiqtl.inputs.samples import SampleTable, by_sample, read_sample_list, read_sample_map
from hbiqtl.inputs.tables import Table

OUTSIDERS = NO_METHYLATION, NO_GENOTYPES, NOT_LISTED = (
    "no methylation",
    "no genotypes",
    "not in --samples",
)


class SampleJoin:
    """Starts with all who have genotypes and methylation. Each further file can narrow that."""

    def __init__(
        self,
        genotyped: Sequence[str],
        arrays: Sequence[str],
        genotype_path: Path,
        methylation_path: Path,
        sample_map: Path | None,
        sample_list: Path | None = None,
    ) -> None:
        self.sizes = [(genotype_path, len(genotyped)), (methylation_path, len(arrays))]
        for path, ids in ((genotype_path, genotyped), (methylation_path, arrays)):
            if repeated := first_repeat(ids):
                raise InputError(f"{path}: has sample {shown(repeated)} twice. Keep one.")
        mapped = read_sample_map(sample_map, arrays, genotyped) if sample_map else {}
        donor_of = _paired(genotyped, arrays, mapped)
        if not donor_of:
            raise InputError(
                f"No sample is in both {genotype_path} ({examples(genotyped, 3)}) and the columns "
                f"of {methylation_path} ({examples(arrays, 3)}). If they use different IDs, pair "
                "them with --sample-map."
            )
        self.names = names = SampleNames(donor_of, [*genotyped, *arrays])
        names.note_respelled(
            methylation_path, sum(mapped.get(a, a) != d for a, d in donor_of.items())
        )
        self.notes = names.notes
        """They reach the report, so they name nobody."""
        self.samples = sorted(names.donors)
        self.dropped: dict[str, list[str]] = {}
        """By the first reason that left them out."""
        unpaired, strangers = set(genotyped) - names.donors, set(arrays).difference(donor_of)
        self._drop(NO_METHYLATION, unpaired)
        self._drop(NO_GENOTYPES, strangers)
        if sample_list:
            listed = read_sample_list(sample_list, names)
            self.keep(
                sample_list, len(listed), names.resolve(sample_list, listed, "donor"), NOT_LISTED
            )
            # Someone whom the list asks for, under either ID, must not be lost to a spelling.
            unpaired = unpaired if strangers.intersection(listed) else unpaired.intersection(listed)
        require_no_lookalike(
            sample_map or methylation_path,
            [mapped.get(array, array) for array in strangers],
            unpaired,
            " --sample-map can pair them, and --samples can leave them out.",
        )

    @property
    def methylation_ids(self) -> list[str]:
        array_of = {donor: array for array, donor in self.names.donor_of.items()}
        return [array_of[sample] for sample in self.samples]

    def keep(self, path: Path, size: int, present: Collection[str], reason: str) -> None:
        """Join a file of `size` samples, of whom `present` are ours."""
        self.sizes.append((path, size))
        self._narrow(path, present, reason)

    def add_table(self, table: Table, noun: str, likelier: Side | None = None) -> SampleTable:
        found = by_sample(table, self.names, likelier)
        self.notes += found.notes
        self.keep(table.path, len(found.table.rows), found.row_of, f"no {noun}s")
        return found

    def add_covariates(self, path: Path | None, noun: str) -> SampleTable | None:
        if path is None:
            return None
        table = self.add_table(read_covariates(path, self.names), noun)
        gaps = incomplete_rows(table.for_samples(self.samples))
        complete = {sample for sample, gap in zip(self.samples, gaps, strict=True) if not gap}
        self._narrow(path, complete, f"a missing {noun}")
        return table

    def _narrow(self, path: Path, present: Collection[str], reason: str) -> None:
        kept = [sample for sample in self.samples if sample in present]
        if not kept:
            raise InputError(
                f"{path}: has none of the {len(self.samples):,} samples that the other files "
                f"share, such as {examples(self.samples[:3])}. It has "
                f"{examples(sorted(present), 3)}."
            )
        self._drop(reason, set(self.samples).difference(kept))
        self.samples, self.names.wanted = kept, frozenset(kept)

    def _drop(self, reason: str, samples: Collection[str]) -> None:
        if samples:
            self.dropped[reason] = sorted([*self.dropped.get(reason, []), *samples])


def _paired(
    genotyped: Sequence[str], arrays: Sequence[str], mapped: dict[str, str]
) -> dict[str, str]:
    """The genotype ID of each array that has one."""
    # An array that the map leaves out keeps its own ID, unless the map gave that donor another.
    known, rest = set(genotyped), [array for array in arrays if array not in mapped]
    unclaimed = known.difference(mapped.values())
    own = zip(rest, respelled(rest, known), strict=True)
    donor_of = {array: donor for array, donor in own if donor in unclaimed}
    return donor_of | {array: donor for array, donor in mapped.items() if donor in known}
