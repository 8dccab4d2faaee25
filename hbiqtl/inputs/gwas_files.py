"""One file of a GWAS, a table or GWAS-VCF, as blocks of variants with a `beta` and an `se`."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import cyvcf2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import special

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.files import unpacked
from hbiqtl.inputs.genotypes.bcf import BCF_MAGIC
from hbiqtl.inputs.genotypes.damage import reading
from hbiqtl.inputs.summary_statistics import BLOCK_ROWS, VARIANT_ROLES, RoleColumns
from hbiqtl.inputs.tables import stream_table

ROLES = (*VARIANT_ROLES, "beta", "odds_ratio", "se", "p", "log10_p")
MIN_ROWS_TO_JUDGE = 5
# PLINK and REGENIE also write rows for covariates and for interactions.
_MAIN_EFFECT = re.compile(r"(ADD|DOM|REC)(-(?!.*INT).*)?", re.IGNORECASE)
_INTERVAL_WIDTH = 2 * special.ndtri(0.975)
_VCF_BLOCK_ROWS = 200_000


def open_gwas(path: Path, given: Mapping[str, str], match: str) -> "GwasTable | GwasVcf":
    with unpacked(path) as (_, content):
        start = content.read(16)
    if start.startswith((b"##fileformat=VCF", BCF_MAGIC)):
        return GwasVcf(path, given)
    return GwasTable(path, given, match)


class GwasTable:
    def __init__(self, path: Path, given: Mapping[str, str], match: str) -> None:
        columns = self._columns = RoleColumns(stream_table(path), given, ROLES, "--gwas-column")
        self._text, self._numbers = columns.variant_roles(match)
        columns.offer("test", "test")
        if "controls" in columns.at and "beta" in columns.at.keys() - given.keys():
            # REGENIE's one column of effects holds odds ratios if the trait has controls.
            controls = columns.first_numbers("controls", "beta")["controls"]
            if controls.any():
                columns.at["odds_ratio"] = columns.at.pop("beta")
        self._sources = self._choose("beta", "odds_ratio")
        self._sources += self._choose("se", "upper", "p", "log10_p")
        self._sources += ["lower"] * ("upper" in self._sources)
        columns.require(*self._sources)
        first = columns.first_numbers(*{"beta", "odds_ratio"}.intersection(columns.at))
        self.binary = len(first.get("odds_ratio", ())) > 0
        if "beta" in self._sources and "beta" not in given:
            self._refuse_ratios(first["beta"])

    def _choose(self, *roles: str) -> list[str]:
        """The role that the user named, else the first, helped out by others if it begins empty."""
        columns = self._columns
        named = [role for role in roles if role in columns.given]
        present = named[:1] or [role for role in roles if role in columns.at] or [roles[0]]
        filled = [role for role in present if columns.has_values(role)] or present[-1:]
        return present[: present.index(filled[0]) + 1]

    def _refuse_ratios(self, beta: np.ndarray) -> None:
        if len(beta) >= MIN_ROWS_TO_JUDGE and beta.min() > 0 and 0.8 < np.median(beta) < 1.5:
            name = self._columns.name("beta")
            raise InputError(
                f"{self._columns.table.path}: {shown(name)} is never negative and centres on "
                f"{np.median(beta):.2f}, as odds ratios do. Say what it holds, with "
                f"--gwas-column odds_ratio={name} or beta={name}."
            )

    def require_known_signs(self, counts: Mapping[str, int]) -> None:
        self._columns.require_known_signs(counts)

    def blocks(self, counts: Counter[str], rows: int = BLOCK_ROWS) -> Iterator[pa.RecordBatch]:
        """The variants' own effects. Other rows are added to `counts`."""
        text, start = self._text + ["test"] * ("test" in self._columns.at), 0
        sources = self._sources
        for block in self._columns.blocks(text, self._numbers + sources, rows):
            main = np.ones(len(block), bool)
            if "test" in text:
                tests = [t for t in block["test"].unique().to_pylist() if _MAIN_EFFECT.fullmatch(t)]
                main = pc.is_in(block["test"], pa.array(tests, pa.string())).to_numpy(False)
            counts.update(rows=len(block), other_test=(~main).sum())
            variant = {role: block[role] for role in block.schema.names if role not in sources}
            with np.errstate(all="ignore"):
                block = pa.record_batch(variant | self._estimates(block, main, start))
            start += len(block)
            yield block if main.all() else block.filter(main)

    def _estimates(
        self, block: pa.RecordBatch, main: np.ndarray, start: int
    ) -> dict[str, np.ndarray]:
        own = {role: np.where(main, block[role].to_numpy(), np.nan) for role in self._sources}
        beta, se = (own.get(role, np.full(len(block), np.nan)) for role in ("beta", "se"))
        if "odds_ratio" in own:
            odds = own["odds_ratio"]
            self._refuse(odds, odds < 0, start, "is not an odds ratio", "beta")
            beta = _filled(beta, np.log(odds))
        if "upper" in own:
            scale = np.log if "odds_ratio" in own else np.positive
            se = _filled(se, (scale(own["upper"]) - scale(own["lower"])) / _INTERVAL_WIDTH)
        if "p" in own:
            p, needed = own["p"], np.isnan(se) & np.isfinite(beta)
            self._refuse(p, (p < 0) | (p > 1), start, "is not a p-value", "se")
            log_p = np.log(p)
            for row in np.flatnonzero(needed & (p < np.finfo(float).tiny)).tolist():
                log_p[row] = self._tiny_log_p.get(start + row, log_p[row])
            # Passing over these rows would lose the very strongest signals.
            zero = needed & np.isinf(log_p)
            self._refuse(p, zero, start, "is a p-value that gives no standard error", "se")
            se = _filled(se, _se_from(beta, log_p))
        if "log10_p" in own:
            se = _filled(se, _se_from(beta, -np.log(10) * np.abs(own["log10_p"])))
        return {"beta": beta, "se": se}

    @functools.cached_property
    def _tiny_log_p(self) -> dict[int, float]:
        """By row, from their text, the logs of p-values that a double may be unable to hold."""
        found, start = {}, 0
        for block in self._columns.blocks(["p"], []):
            tiny = pc.match_substring_regex(block["p"], r"[eE]-0*([3-9]\d\d|[1-9]\d{3,8})$")
            for row in pc.indices_nonzero(tiny).to_pylist():
                found[start + row] = float(Decimal(block["p"][row].as_py().replace(",", ".")).ln())
            start += len(block)
        return found

    def _refuse(
        self, values: np.ndarray, wrong: np.ndarray, start: int, why: str, instead: str
    ) -> None:
        for row in np.flatnonzero(wrong)[:1]:
            raise InputError(
                f"{self._columns.table.path}, row {start + row + 1:,}: {values[row]:g} {why}. Name "
                f"a column to use instead with --gwas-column {instead}=COLUMN."
            )


class GwasVcf:
    """A column is a study, whose ES is per ALT allele and whose LP is -log10 p."""

    def __init__(self, path: Path, given: Mapping[str, str]) -> None:
        self._path = path
        with reading(path):
            vcf = cyvcf2.VCF(path.absolute())
        if not vcf.samples or not vcf.contains("ES") or not any(map(vcf.contains, ("SE", "LP"))):
            raise InputError(f"{path}: is not GWAS-VCF, whose FORMAT has ES with SE or LP.")
        study = given.get("beta", "") if len(vcf.samples) > 1 else vcf.samples[0]
        if study not in vcf.samples:
            raise InputError(
                f"{path}: holds the studies {examples(vcf.samples, 20)}. Choose one with "
                "--gwas-column beta=STUDY."
            )
        self._study = vcf.samples.index(study)
        described = rf"^##SAMPLE=<ID={re.escape(study)},.*StudyType=CaseControl"
        self.binary = re.search(described, vcf.raw_header, re.MULTILINE) is not None

    def require_known_signs(self, counts: Mapping[str, int]) -> None:
        """The format leaves no doubt."""

    def blocks(self, counts: Counter[str], rows: int = BLOCK_ROWS) -> Iterator[pa.RecordBatch]:
        """A row for each ALT allele. Those that failed a filter are added to `counts`."""
        records = self._rows()
        while block := list(itertools.islice(records, _VCF_BLOCK_ROWS)):
            *variant, passed, beta, se, log10_p = map(pa.array, zip(*block, strict=True))
            # htslib holds single precision, whose shortest text is what the file says.
            beta, se, log10_p = (
                values.cast("float32").cast("string").cast("float64").to_numpy()
                for values in (beta, se, log10_p)
            )
            with np.errstate(all="ignore"):
                se = _filled(se, _se_from(beta, -np.log(10) * log10_p))
            counts.update(rows=len(block), failed_filter=passed.false_count)
            batch = pa.record_batch([*variant, beta, se], [*VARIANT_ROLES, "beta", "se"])
            yield batch.filter(passed)

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        with reading(self._path):
            for record in cyvcf2.VCF(self._path.absolute()):
                site = record.CHROM, float(record.POS), record.ID or ""
                for k, alt in enumerate(record.ALT or [""]):
                    beta, se = self._value(record, "ES", k), self._value(record, "SE", k)
                    log10_p = np.nan if se > 0 else self._value(record, "LP", k)
                    yield *site, alt, record.REF, record.FILTER is None, beta, se, log10_p

    def _value(self, record: cyvcf2.Variant, key: str, allele: int) -> float:
        try:
            return record.format(key).item(self._study, allele)
        except (KeyError, AttributeError, IndexError):  # The header, record or allele has none.
            return np.nan


def _filled(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), others, values)


def _se_from(beta: np.ndarray, log_p: np.ndarray) -> np.ndarray:
    return np.abs(beta / special.ndtri_exp(log_p - np.log(2)))
