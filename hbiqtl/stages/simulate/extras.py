"""The files for `select-models` and for the steps after `call`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.special import ndtr

from hbiqtl.models.simulation import stream, traits
from hbiqtl.models.simulation.methylation import Samples
from hbiqtl.stages.simulate import text
from hbiqtl.stages.simulate.segment import ENHANCER_GAP, ENHANCER_SIZE, Drawn, Part

GENE_SETS = 50
IN_ENHANCER = "ENH"
"""Begins the name of a gene that lies mostly in an enhancer."""


def extra_parts(drawn: Drawn) -> Iterator[Part]:
    yield from _markers(drawn)
    unit = traits.standardised(drawn.haplotypes)
    yield from _gwas(drawn, unit)
    yield _replication(drawn, unit)
    yield from _annotations(drawn)
    sites = text.lines(f"%s,{drawn.segment.chrom},%d\n", drawn.cpg_ids, drawn.cpgs.pos)
    yield Part("manifest.csv", b"IlmnID,CHR,MAPINFO\n", [sites])


def _markers(drawn: Drawn) -> Iterator[Part]:
    tissue, cpgs = drawn.cast.tissue, drawn.cpgs
    for name, people in drawn.cast.marker_donors.items():
        haplotypes = drawn.variants.haplotypes(drawn.rng(name), people)
        samples = Samples.sorted_from(people, tissue)
        yield drawn.matrix(f"{name}_methylation.tsv", people, haplotypes, samples, placed=False)
    rows = np.flatnonzero(cpgs.marker.any(axis=1))
    body = text.lines(
        "%s\t%s\t%s\n",
        drawn.cpg_ids[rows],
        [tissue.pattern_name(mask) for mask in cpgs.marker[rows]],
        np.abs(cpgs.female_shift[rows]).max(axis=1) > 0,
    )
    yield Part("truth_markers.tsv", text.line("cpg_id", "pattern", "sex_effect"), [body])


def _gwas(drawn: Drawn, unit: np.ndarray) -> Iterator[Part]:
    variants, rng = drawn.variants, drawn.rng("gwas")
    beta, se, loci = traits.draw_gwas(rng, drawn.segment, variants, unit, drawn.cpgs)
    ids, cpg_ids = text.variant_ids(drawn.segment), drawn.cpg_ids
    swapped = rng.random(len(beta)) < 0.3
    chromosome = drawn.segment.chrom.removeprefix("chr")
    header = text.line(
        *("chromosome", "base_pair_location", "effect_allele", "other_allele", "beta"),
        *("standard_error", "effect_allele_frequency", "p_value", "rsid", "n"),
    )
    body = text.lines(
        f"{chromosome}\t%d\t%s\t%s\t%.5g\t%.5g\t%.4f\t%.4g\t%s\t{traits.GWAS_PEOPLE}\n",
        variants.pos,
        np.where(swapped, variants.ref, variants.alt),
        np.where(swapped, variants.alt, variants.ref),
        np.where(swapped, -beta, beta),
        se,
        np.abs(swapped - variants.frequency),
        _p_values(beta, se),
        ids,
    )
    yield Part("gwas.tsv.gz", header, [body])
    rows = []
    for locus in loci:
        kind = "shared" if locus.variant == locus.meqtl else "distinct"
        pair = ids[[locus.meqtl, locus.variant]]
        rows.append(text.line(cpg_ids[locus.cpg], *pair, kind, f"{locus.r2:.3f}"))
    header = text.line("cpg_id", "variant_id", "gwas_variant_id", "kind", "r2")
    yield Part("truth_gwas.tsv", header, rows)


def _replication(drawn: Drawn, unit: np.ndarray) -> Part:
    variants, names = drawn.variants, drawn.cast.tissue.cell_types[1:4]
    cpg, variant, beta, se = traits.draw_replication(
        drawn.rng("replication"), variants, unit, drawn.cpgs
    )
    header, statistics = ["probe", "snp", "chr", "pos", "REF", "ALT"], []
    for k, name in enumerate(names, 1):
        header += [f"p_{name}", f"beta_{name}"]
        statistics += [_p_values(beta[:, k], se), beta[:, k]]
    header += [f"se_{name}" for name in names]
    statistics += [se] * len(names)
    body = text.lines(
        f"%s\t%s\t{drawn.segment.chrom}\t%d\t%s\t%s" + "\t%.4g" * len(statistics) + "\n",
        drawn.cpg_ids[cpg],
        text.variant_ids(drawn.segment)[variant],
        *(variants.pos[variant], variants.ref[variant], variants.alt[variant]),
        *statistics,
    )
    return Part("replication.tsv", text.line(*header), [body])


def _p_values(beta: np.ndarray, se: np.ndarray) -> np.ndarray:
    return np.maximum(2 * ndtr(-np.abs(beta / se)), 1e-300)


def _annotations(drawn: Drawn) -> Iterator[Part]:
    rng, segment = drawn.rng("annotations"), drawn.segment
    interval = f"{segment.chrom}\t%d\t%d"
    control = traits.draw_intervals(rng, segment, ENHANCER_SIZE, ENHANCER_GAP)
    yield Part("enhancers.bed", b"", [text.lines(interval + "\n", *drawn.enhancers.T)])
    yield Part("control.bed", b"", [text.lines(interval + "\n", *control.T)])
    genes = traits.draw_intervals(rng, segment, 15_000, 25_000)
    inside = np.searchsorted(drawn.enhancers.ravel(), genes.mean(axis=1)) % 2 == 1
    names = [
        f"{IN_ENHANCER if flag else 'GENE'}{segment.number + 1}G{number}"
        for number, flag in enumerate(inside, 1)
    ]
    yield Part("genes.bed", b"", [text.lines(interval + "\t%s\n", *genes.T, names)])


def gene_sets(seed: int, genes_bed: Path) -> bytes:
    """A GMT file: the genes in enhancers, which are rich in meQTLs, and sets drawn at random."""
    rng = stream(seed, "gene sets")
    genes = [row.split("\t")[3] for row in genes_bed.read_text().splitlines()]
    in_enhancers = [gene for gene in genes if gene.startswith(IN_ENHANCER)]
    sets = {"enhancer_genes": rng.permutation(in_enhancers)[:300]}
    for number in range(1, GENE_SETS):
        size = min(int(rng.integers(15, 100)), len(genes) // 2)
        sets[f"random_{number:02}"] = np.array(genes)[rng.choice(len(genes), size, replace=False)]
    return b"".join(
        text.line(name, "simulated", *sorted(members)) for name, members in sets.items()
    )
