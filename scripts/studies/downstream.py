"""Colocalization, enrichment and replication of signals, on the realistic cohort.

    python -m scripts.studies.downstream --data DIR --work DIR [--cpgs N] [--traits N] [PART ...]

One run serves every trait. The traits' LD is that of a second cohort, so it is not quite ours.
"""

import argparse
import shutil
from pathlib import Path

import cyvcf2
import numpy as np
import pandas as pd

import hbiqtl
from hbiqtl.models.downstream.clump import unit_dosages
from scripts.studies.realistic import MYELOID, Realistic

NOTHING_NAMED = "none"
LD_REACH = 400_000


class Planter:
    """Traits with effects at a run's causal variants."""

    def __init__(self, run: Path, genotypes: Path, truth: pd.DataFrame, seed: int = 1) -> None:
        """genotypes: of the people whose LD the traits have."""
        self.run, self.random = run, np.random.default_rng(seed)
        self.variants = pd.read_parquet(run / "variants").drop(columns="af")
        self.places = self.variants.chrom.factorize()[0] * 2**32 + self.variants.pos.to_numpy()
        calls = {v.ID: v.gt_types.astype(np.int8) for v in cyvcf2.VCF(str(genotypes), gts012=True)}
        dosages = np.array([calls[name] for name in self.variants.variant_id])
        self.units = unit_dosages(dosages).astype(np.float32)
        self.se = 1 / np.sqrt(100_000 * np.maximum(dosages.var(axis=1), 0.01))
        row = pd.Series(self.variants.index, self.variants.variant_id)
        signals = pd.read_parquet(
            run / "signals.parquet", columns=["cpg_id", "signal", "variant_id"]
        )
        found = signals.assign(lead=signals.pop("variant_id").map(row))
        found = found.merge(truth[truth.variant_id.isin(row.index)], on="cpg_id")
        found["causal"] = found.variant_id.map(row)
        found["r2"] = (self.units[found.lead] * self.units[found.causal]).sum(axis=1) ** 2
        found = found[found.r2 > 0.5].sort_values("r2", ascending=False)
        self.found = found.drop_duplicates(["cpg_id", "signal"]).drop_duplicates(
            ["cpg_id", "causal"]
        )
        """The causal variants that a signal stands for."""

    def near(self, variant: int, reach: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.places, self.places[variant] + [-reach, reach]))

    def other(self, variant: int, reach: int, max_r2: float) -> int:
        choices = self.near(variant, reach)
        choices = choices[(self.units[choices] @ self.units[variant]) ** 2 < max_r2]
        return (
            self.random.choice(choices) if len(choices) else self.other(variant, 2 * reach, max_r2)
        )

    def spaced(self, found: pd.DataFrame, gap: int, most: int = 25) -> pd.DataFrame:
        kept: dict[int, int] = {}
        for row in found.sample(frac=1, random_state=self.random).itertuples():
            place = self.places[row.causal]
            if len(kept) < most and all(abs(place - other) > gap for other in kept.values()):
                kept[row.Index] = place
        return found.loc[list(kept)]

    def gwas(self, effects: list[tuple[int, float, float]]) -> pd.DataFrame:
        """effects: a variant, and the bounds of its z."""
        z = self.units @ self.random.standard_normal(self.units.shape[1], np.float32)
        for variant, low, high in effects:
            around, size = self.near(variant, LD_REACH), self.random.uniform(low, high)
            z[around] += (
                self.random.choice([-size, size]) * self.units[around] @ self.units[variant]
            )
        return self.variants.assign(beta=z * self.se, se=self.se)

    def coloc(self, traits: list[pd.DataFrame], **options: object) -> list[pd.DataFrame]:
        """coloc.parquet and its enrichment, in a copy of the run. Traits go by their numbers."""
        copy = self.run.with_name("planted")
        shutil.copytree(self.run, copy)
        files = {str(number): copy / f"trait{number}.parquet" for number in range(len(traits))}
        for table, path in zip(traits, files.values(), strict=True):
            table.to_parquet(path)
        hbiqtl.coloc(copy, gwas=files, jobs=1, cache=f"{self.run}.cache", **options)
        tables = [pd.read_parquet(copy / f"coloc{end}.parquet") for end in ("", "_enrichment")]
        shutil.rmtree(copy)
        return tables


def colocalized(
    planter: Planter, traits: int, shared: bool, second: bool = False, lacking: float = 0, **options
) -> pd.DataFrame:
    """A row for each planted signal. Its trait's z is 6 to 12, there or within 50 kb at r2 < 0.8.

    second: the trait has a stronger signal too, within 200 kb at r2 < 0.1.
    lacking: the share of the variants that the GWAS lacks.
    """
    tables, planted = [], []
    for number in range(traits):
        chosen = planter.spaced(planter.found, 800_000)
        effects = [(v if shared else planter.other(v, 50_000, 0.8), 6, 12) for v in chosen.causal]
        effects += [(planter.other(v, 200_000, 0.1), 12, 18) for v in chosen.causal if second]
        tables.append(planter.gwas(effects).sample(frac=1 - lacking, random_state=number))
        planted.append(chosen[["cpg_id", "signal"]].assign(trait=str(number)))
    rows, planted = planter.coloc(tables, **options)[0], pd.concat(planted)
    if "signal" not in rows:
        rows = rows.groupby(["trait", "cpg_id"], as_index=False).colocalized.any()
    return planted.merge(rows, "left").assign(colocalized=lambda t: t.colocalized.eq(True))


def named_nodes(planter: Planter, traits: int, pattern: str | None) -> pd.Series:
    """The node that each trait's summary would name, if it were the only trait."""
    found = planter.found if pattern is None else planter.found[planter.found.pattern == pattern]
    chosen = (planter.spaced(found, 300_000).causal for _ in range(traits))
    tests = planter.coloc([planter.gwas([(v, 6, 12) for v in one]) for one in chosen])[1]
    tests = tests[tests.p * tests.cell_type.nunique() < 0.05].sort_values("support")
    named = tests.groupby("trait").cell_type.last()
    return named.reindex(map(str, range(traits)), fill_value=NOTHING_NAMED)


def annotated(run: Path, regions: dict[str, tuple[pd.DataFrame, int]]) -> pd.DataFrame:
    """regions: by name, some variants and how far the annotation reaches around each."""
    parts = [
        pd.DataFrame(
            {"chrom": v.chrom, "start": (v.pos - 1 - bp).clip(0), "end": v.pos + bp, "": n}
        )
        for n, (v, bp) in regions.items()
    ]
    pd.concat(parts).to_csv(run.with_name("planted.bed"), sep="\t", header=False, index=False)
    hbiqtl.enrich(run, annotation={"a": run.with_name("planted.bed")}, overwrite=True)
    tests = pd.read_parquet(run / "enrichment_annotations.parquet")
    return tests.assign(annotation=tests.annotation.str.removeprefix("a:"))


def show(header: str, rows: list[list[object]]) -> None:
    cells = ([f"{x:.1%}" if isinstance(x, float) else str(x) for x in row] for row in rows)
    lines = [header.split("|"), ["---"] * len(rows[0]), *cells]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)


def coloc_part(planter: Planter, traits: int) -> None:
    published = {"calls": "published", "region": "clump", "meqtl_prior_sd": 0.15}
    cases = {
        "Signals": {},
        "The trait has a stronger signal nearby": {"second": True},
        "The GWAS lacks 30% of the variants": {"lacking": 0.3},
        "CpGs, as published": published,
    }
    rows: list[list[object]] = []
    for name, options in cases.items():
        both = [colocalized(planter, traits // 5, shared, **options) for shared in (True, False)]
        rows.append([name, len(both[0]), *(one.colocalized.mean() for one in both)])
        if not options or "lacking" in options:
            label, rule = ("tested", "status == 'tested'") if options else ("second", "signal > 1")
            some = [one.query(rule).colocalized for one in both]
            rows.append([f"of which {label}", len(some[0]), *(one.mean() for one in some)])
    show("Colocalized|Planted|Shared variant|Distinct variants", rows)


def nodes_part(planter: Planter, traits: int) -> None:
    rows: list[list[object]] = []
    for pattern in ("all", None, "CD4T", "+".join(MYELOID)):
        named = named_nodes(planter, traits if pattern in ("all", None) else traits // 4, pattern)
        counts = ", ".join(f"{node} {count}" for node, count in named.value_counts().items())
        rows.append([pattern or "any", len(named), counts])
    show("Planted at meQTLs of|Traits|Node named", rows)


def annotations_part(run: Path, truth: pd.DataFrame, traits: int) -> None:
    variants = pd.read_parquet(run / "variants")
    myeloid = truth[truth.pattern.str.split("+").map(set(MYELOID).issuperset)]
    reaches = [0, 200, 1000]
    # Flanks of random variants would be no null: they hold more variants where variants are dense.
    cases = {
        "Random variants alone": [
            (variants.sample(1000, random_state=i), 0) for i in range(traits)
        ],
        "Half of the causal ones": [
            (truth.sample(frac=0.5, random_state=i), reaches[i % 3]) for i in range(traits)
        ],
        "All the causal ones": [(truth, bp) for bp in reaches],
        "Those of myeloid meQTLs": [(myeloid, bp) for bp in reaches],
    }
    rows: list[list[object]] = []
    for name, sets in cases.items():
        tests = annotated(run, {f"set{i}x": one for i, one in enumerate(sets)})
        small = [(tests[p].dropna() < 0.05).mean() for p in ("p_value", "p_contrast")]
        differing = tests[(tests.q_contrast < 0.05) & (tests.fold_contrast > 1)].cell_type.unique()
        rows.append([name, *small, (tests.q_contrast < 0.05).sum(), ", ".join(differing)])
    show("Annotation around|p_value < 0.05|p_contrast < 0.05|q_contrast < 0.05|Higher in", rows)


def replication_part(run: Path, second: Path) -> None:
    rows: list[list[object]] = []
    for people in (500, 125):
        ids = pd.read_csv(second / "proportions.tsv", sep="\t").IID[:people]
        ids.to_csv(second / "samples.txt", index=False, header=False)
        other = fitted(second, f"run{people}", samples=second / "samples.txt")
        hbiqtl.replicate(run, against=other, study="second", overwrite=True, jobs=1)
        pairs = pd.read_parquet(run / "replication_pairs.parquet").query("match != 'none'")
        for name, own in [
            *pairs.groupby("cell_type"),
            ("all types", pairs[pairs.cell_type != "bulk"]),
        ]:
            rows.append([people, name, len(own), own.replicated.mean(), own.expected.mean()])
    show("People|Cell type|Signals|Replicated|Expected", rows)


def fitted(cohort: Path, name: str = "run", **options: object) -> Path:
    tables = {one: cohort / f"{one}.tsv" for one in ("methylation", "proportions", "covariates")}
    hbiqtl.fit(
        genotypes=cohort / "genotypes.vcf.gz", **tables, out=cohort / name, jobs=1, **options
    )
    return cohort / name


def main() -> None:
    parts = ["coloc", "nodes", "annotations", "replication"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--cpgs", type=int, default=3000)
    parser.add_argument("--traits", type=int, default=100)
    arguments = parser.parse_args()
    first, second = arguments.work / "first", arguments.work / "second"
    for cohort, folder in enumerate((first, second)):
        if not (folder / "truth.tsv").exists():
            design = Realistic(cpgs=arguments.cpgs, regions=1, cohort=cohort, shuffled=cohort > 0)
            design.write(arguments.data, folder)
    run, truth = fitted(first), pd.read_csv(first / "truth.tsv", sep="\t")
    if not (run / "signals.parquet").exists():
        hbiqtl.call(run, jobs=1)
        hbiqtl.finemap(run, jobs=1)
    planter = Planter(run, second / "genotypes.vcf.gz", truth)
    studies = {
        "coloc": lambda: coloc_part(planter, arguments.traits),
        "nodes": lambda: nodes_part(planter, arguments.traits),
        "annotations": lambda: annotations_part(run, truth, arguments.traits),
        "replication": lambda: replication_part(run, second),
    }
    for part in arguments.parts:
        studies[part]()


if __name__ == "__main__":
    main()
