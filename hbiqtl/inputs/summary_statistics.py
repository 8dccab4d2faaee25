"""The columns of GWAS files and replication tables, by the roles that they play."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import column_key, is_missing
from hbiqtl.inputs.positions import CHROM_NAMES
from hbiqtl.inputs.streams import TableStream
from hbiqtl.inputs.variant_ids import any_holds, parse_ids

# In order of preference. GENPOS is a position to REGENIE, but a genetic distance to BOLT-LMM.
NAMES = {
    "chrom": " ".join(CHROM_NAMES),
    "pos": "base_pair_location pos bp position snp_pos variant_pos genpos",
    "id": "rsid rs_id rsids snp variant_id id snpid markername markerid marker variant",
    "effect_allele": "effect_allele ea a1 allele1 tested_allele alt alt1",
    "other_allele": "other_allele non_effect_allele nea oa omitted a2 allele0 a0 allele2 ref",
    "beta": "beta effect_size effect b slope log_or logor",
    "odds_ratio": "odds_ratio or hazard_ratio hr",
    "se": "standard_error se log(or)_se stderr sebeta beta_se slope_se",
    "p": "p_value p pvalue pval p-value p.value pval_nominal",
    "log10_p": "neg_log_10_p_value log10p log10_p neg_log10_p mlogp",
}
LAYOUTS = {
    "SAIGE": ("AF_Allele2", "effect_allele=Allele2 other_allele=Allele1"),
    "REGENIE --htp": (
        "LCI_Effect UCI_Effect",
        "id=Name test=Model lower=LCI_Effect upper=UCI_Effect controls=Num_Controls",
    ),
    "METAL": ("MarkerName StdErr", "effect_allele=Allele1"),
    "GoDMC": ("beta_a1", "beta=beta_a1 effect_allele=allele1"),
    "fastGWA": ("AF1", "effect_allele=A1"),
    "PLINK 1": ("NMISS", "effect_allele=A1"),
    "PLINK 2": ("OBS_CT", "effect_allele=A1"),
}
"""Programs whose usual names leave something open: the columns that mark each, and its roles."""
VARIANT_ROLES = ("chrom", "pos", "id", "effect_allele", "other_allele")
MIN_MAJORITY = 0.9
"""The share of matches that makes an allele REF throughout, given some slips in either file."""
BLOCK_ROWS = 500_000


class RoleColumns:
    """Which column plays which role: as the user says, or its layout, or else the usual names."""

    def __init__(
        self, table: TableStream, given: Mapping[str, str], roles: Sequence[str], option: str
    ) -> None:
        self.table, self.given, self._option = table, given, option
        for role in given.keys() - set(roles):
            raise InputError(f"{option}: {shown(role)} is not one of {', '.join(roles)}.")
        self.at = {
            role: column
            for role in roles
            if (column := table.find(*NAMES.get(role, role).split())) is not None
        }
        self._in_id: list[str] = []
        """Roles that have no column, and are read from the variants' IDs."""
        known = _layout(table)
        self._names_effect_allele = "effect_allele" in known.keys() | given.keys()
        self.at |= known
        effect, other = self.at.get("effect_allele"), self.at.get("other_allele")
        for role, name in given.items():
            column = table.find(name)
            if column is None:
                raise self.lacks(f"column {shown(name)}", role)
            self.at[role] = column
        if effect is not None and self.at["effect_allele"] == other and "other_allele" not in given:
            self.at["other_allele"] = effect
        # PLINK 2 lists REF and ALT, and A1 is either of them.
        ref, alt = table.find("ref"), table.find("alt", "alt1")
        if ref is not None and alt is not None and self.at.get("other_allele") == ref:
            self.at["alt"] = alt

    def offer(self, role: str, *names: str) -> None:
        if role not in self.given and (column := self.table.find(*names)) is not None:
            self.at[role] = column

    def name(self, role: str) -> str:
        return self.table.columns[self.at[role]]

    def has_values(self, role: str) -> bool:
        """Whether the role has a column, with something in its first rows."""
        return role in self.at and not all(map(is_missing, self.table.first_cells(self.at[role])))

    def require(self, *roles: str) -> None:
        for role in roles:
            if role not in self.at:
                raise self.lacks(f"column for {role}", role)
            self.table.require(self.name(role))

    def lacks(self, what: str, role: str) -> InputError:
        return InputError(
            f"{self.table.path}: has no {what}; its columns are {examples(self.table.columns, 20)}."
            f" Name the right one with {self._option} {role}=COLUMN."
        )

    def has_positions(self) -> bool:
        return {"chrom", "pos"} <= self.at.keys() or self._ids_with("chrom") is not None

    def variant_roles(self, match: str) -> tuple[list[str], list[str]]:
        """The text and number roles to read, so that blocks have what `Matcher.find` needs."""
        roles = [*(["id"] if match == "id" else ["chrom", "pos"]), "effect_allele", "other_allele"]
        if self.at.get("effect_allele", -1) == self._ids_with("second"):
            del self.at["effect_allele"]
        absent = [role for role in roles if role not in self.at]
        alleles = {"effect_allele", "other_allele"}.intersection(absent)
        if absent and not self.table.head:
            raise InputError(f"{self.table.path}: has no rows.")
        if absent and (ids := self._ids_with("second" if alleles else "chrom")) is not None:
            self.at["full_id"], self._in_id = ids, absent
        elif "pos" in absent and "id" in self.at and not self.has_positions():
            raise InputError(f"{self.lacks('column for pos', 'pos')} Or use --match id.")
        elif alleles and self.has_positions():
            self.require(*sorted(alleles))
        roles = [role for role in roles if role not in self._in_id]
        self.require(*roles)
        if not alleles and self.at["effect_allele"] == self.at["other_allele"]:
            raise self.lacks("second column of alleles", "other_allele")
        roles += [role for role in ("alt", "full_id") if role in self.at]
        if "id" in self.at and "pos" in self._in_id:
            self.at["name"] = self.at["id"]
            roles.append("name")
        return [role for role in roles if role != "pos"], ["pos"] * ("pos" in roles)

    def _ids_with(self, part: str) -> int | None:
        """A column of IDs that hold this part. A table may have two, one of them rsIDs."""
        columns = [self.at.get("id"), *map(self.table.find, NAMES["id"].split())]
        for column in columns:
            if column is not None and any_holds(self.table.first_cells(column), part):
                return column
        return None

    def require_known_signs(self, counts: Mapping[str, int]) -> None:
        """Stop where the matches put in doubt which allele the effects count."""
        if self._names_effect_allele:
            return
        path, flipped, matched = self.table.path, counts["flipped"], counts["matched"]
        if "effect_allele" in self._in_id:
            if "other_allele" in self._in_id and flipped > (1 - MIN_MAJORITY) * matched:
                raise InputError(
                    f"{path}: its alleles are only in its IDs, and {flipped:,} of {matched:,} "
                    "matches there are not in the order REF, ALT. If effects count the second "
                    f"allele, give {self._option} effect_allele={self.name('full_id')}; otherwise "
                    "add a column effect_allele."
                )
        elif "other_allele" not in self._in_id and flipped > MIN_MAJORITY * matched:
            first, second = self.name("effect_allele"), self.name("other_allele")
            if (column_key(first), column_key(second)) in (("a1", "a2"), ("allele1", "allele2")):
                raise InputError(
                    f"{path}: {first} is REF in {flipped:,} of {matched:,} matches, so effects may "
                    f"count {second}, as MungeSumstats has it. Say which they count, with "
                    f"{self._option} effect_allele={second} or effect_allele={first}."
                )

    def first_numbers(self, *roles: str) -> dict[str, np.ndarray]:
        """Each role's finite values, from the first rows where any of them has some."""
        found = {role: np.empty(0) for role in roles}
        for block in self.blocks([], roles, rows=1):
            found = {role: (x := block[role].to_numpy())[np.isfinite(x)] for role in roles}
            if any(map(len, found.values())):
                break
        return found

    def blocks(
        self, text: Sequence[str], numbers: Sequence[str], rows: int = BLOCK_ROWS
    ) -> Iterator[pa.RecordBatch]:
        """The table in blocks of `rows` or a few more, with columns named by their roles."""
        texts, values = (sorted({self.at[role] for role in roles}) for roles in (text, numbers))
        for column in set(texts) & set(values):
            name = shown(self.table.columns[column])
            raise InputError(f"{self.table.path}: column {name} cannot play two roles.")
        held: list[pa.RecordBatch] = []
        for block in self.table.blocks(texts, values):
            read = dict(zip(texts + values, [*block.text, *block.numbers.T], strict=True))
            columns = {role: read[self.at[role]] for role in (*text, *numbers)}
            held.append(pa.record_batch(self._completed(columns)))
            if sum(map(len, held)) >= rows:
                yield pa.concat_batches(held)
                held = []
        if held:
            yield pa.concat_batches(held)

    def _completed(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        if "alt" in columns:
            pair = columns["other_allele"], columns.pop("alt")
            columns["other_allele"] = _not(columns["effect_allele"], *pair)
        if "full_id" in columns:
            parts = parse_ids(columns.pop("full_id"))
            pair = parts["first"], parts["second"]
            if "effect_allele" not in columns:
                columns["effect_allele"] = _not(columns.get("other_allele", pair[0]), *pair)
            parts["other_allele"] = _not(columns["effect_allele"], *pair)
            columns |= {role: parts[role] for role in self._in_id if role not in columns}
        return columns


def _layout(table: TableStream) -> dict[str, int]:
    """The columns, by role, of the first layout that the header has in full."""
    for marks, roles in LAYOUTS.values():
        named = dict(item.split("=") for item in roles.split())
        found = {role: at for role, name in named.items() if (at := table.find(name)) is not None}
        if len(found) == len(named) and None not in map(table.find, marks.split()):
            return found
    return {}


def _not(allele: pa.Array, first: pa.Array, second: pa.Array) -> pa.Array:
    """Of two alleles, the one that is not `allele`."""
    return pc.if_else(pc.equal(pc.ascii_upper(allele), pc.ascii_upper(first)), second, first)
