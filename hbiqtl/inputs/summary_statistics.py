"""The columns of GWAS files and replication tables, by the roles that they play."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import column_key, is_missing
from hbiqtl.inputs.positions import CHROM_NAMES
from hbiqtl.inputs.tables import TableStream

# In order of preference. GENPOS is a position to REGENIE, but a genetic distance to BOLT-LMM.
_NAMES = {
    "chrom": " ".join(CHROM_NAMES),
    "pos": "base_pair_location pos bp position snp_pos variant_pos genpos",
    "id": "rsid rs_id rsids snp variant_id id snpid markername markerid marker",
    "effect_allele": "effect_allele ea a1 allele1 tested_allele alt alt1",
    "other_allele": "other_allele non_effect_allele nea oa omitted a2 allele0 a0 allele2 ref",
    "beta": "beta effect_size effect b slope log_or logor",
    "odds_ratio": "odds_ratio or hazard_ratio hr",
    "se": "standard_error se log(or)_se stderr sebeta beta_se slope_se",
    "p": "p_value p pvalue pval p-value p.value pval_nominal",
}
VARIANT_ROLES = ("chrom", "pos", "id", "effect_allele", "other_allele")
_BLOCK_ROWS = 500_000


class Columns:
    """Which column of a table plays which role: as the user says, or else by its usual names."""

    def __init__(
        self, table: TableStream, given: Mapping[str, str], roles: Sequence[str], option: str
    ) -> None:
        self.table, self.given, self._option = table, given, option
        for role in given.keys() - set(roles):
            raise InputError(f"{option}: {shown(role)} is not one of {', '.join(roles)}.")
        self.at = {
            role: column
            for role in roles
            if (column := table.find(*_NAMES.get(role, role).split())) is not None
        }
        if table.find("af_allele2") is not None:  # SAIGE's effects are for the second allele.
            self.offer("effect_allele", "allele2")
            self.offer("other_allele", "allele1")
        for role, name in given.items():
            column = table.find(name)
            if column is None:
                raise self.lacks(f"column {shown(name)}", role)
            self.at[role] = column
        # PLINK 2 lists REF and ALT, and A1 is either of them.
        ref, alt = table.find("ref"), table.find("alt", "alt1")
        if None not in (ref, alt) and self.at.get("other_allele") == ref:
            self.at["alt"] = alt  # type: ignore[assignment]

    def offer(self, role: str, *names: str) -> None:
        if role not in self.given and (column := self.table.find(*names)) is not None:
            self.at[role] = column

    def has_values(self, role: str) -> bool:
        """Whether the role has a column, with something in its first rows."""
        return role in self.at and not all(
            is_missing(row[self.at[role]]) for row in self.table.head
        )

    def require(self, *roles: str) -> None:
        keys = [column_key(name) for name in self.table.columns]
        for role in roles:
            if role not in self.at:
                raise self.lacks(f"column for {role}", role)
            if keys.count(keys[self.at[role]]) > 1:
                name = self.table.columns[self.at[role]]
                raise InputError(f"{self.table.path}: has two columns named {shown(name)}.")

    def lacks(self, what: str, role: str) -> InputError:
        return InputError(
            f"{self.table.path}: has no {what}; its columns are {examples(self.table.columns, 20)}."
            f" Name the right one with {self._option} {role}=COLUMN."
        )

    def variant_roles(self, match: str) -> tuple[list[str], list[str]]:
        """The text and number roles that `Matcher.find` needs."""
        if match == "position" and "pos" not in self.at and "id" in self.at:
            raise InputError(f"{self.lacks('column for pos', 'pos')} Or use --match id.")
        text = ["id" if match == "id" else "chrom", "effect_allele", "other_allele"]
        numbers = [] if match == "id" else ["pos"]
        self.require(*text, *numbers)
        if self.at["effect_allele"] == self.at["other_allele"] and "alt" not in self.at:
            raise self.lacks("second column of alleles", "other_allele")
        return text + ["alt"] * ("alt" in self.at), numbers

    def blocks(
        self, text: Sequence[str], numbers: Sequence[str], rows: int = _BLOCK_ROWS
    ) -> Iterator[pa.RecordBatch]:
        """The table in blocks of `rows` or a few more, with columns named by their roles."""
        texts, values = (sorted({self.at[role] for role in roles}) for roles in (text, numbers))
        for column in set(texts) & set(values):
            name = shown(self.table.columns[column])
            raise InputError(f"{self.table.path}: column {name} cannot play two roles.")
        held: list[pa.RecordBatch] = []
        for batch in self.table.batches(texts, values):
            columns = {role: batch[self.at[role]] for role in (*text, *numbers)}
            if "alt" in columns:
                alt, ref = columns.pop("alt"), columns["other_allele"]
                columns["other_allele"] = pc.if_else(
                    pc.equal(columns["effect_allele"], ref), alt, ref
                )
            held.append(pa.record_batch(columns))
            if sum(map(len, held)) >= rows:
                yield pa.concat_batches(held)
                held = []
        if held:
            yield pa.concat_batches(held)
