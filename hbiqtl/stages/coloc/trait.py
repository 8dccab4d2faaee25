"""A worker's task: read one trait, and test it against every clump."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.errors import InputError
from hbiqtl.genome.places import RunVariants
from hbiqtl.inputs.alleles import strand_ambiguous
from hbiqtl.inputs.gwas import Aligned, Trait, align
from hbiqtl.models.downstream import coloc
from hbiqtl.scan.finished import FinishedRun
from hbiqtl.stages.coloc.regions import Regions
from hbiqtl.store.downstream import COLOC
from hbiqtl.store.tables import RowWriter, columns_of, read_parquet

_CLUMP_COLUMNS = ["clump_id", "cpg_id", "cell_type", "variant_id", "chrom", "pos"]
_WIDEST_SE = 0.75
"""In SD units, that would be a study of about ten people."""


def read_trait(trait: Trait, tested: RunVariants) -> Aligned:
    """A prior far below the standard errors would make every Bayes factor 1, and find nothing."""
    gwas = align(trait, tested)
    if trait.assumes_sd_units and gwas.counts["used"] and np.nanmedian(gwas.se) > _WIDEST_SE:
        raise InputError(
            f"{trait.files[0]}: its standard errors (median {np.nanmedian(gwas.se):.3g}) are too "
            f"large for a trait in SD units. Give --prior-sd {trait.name}=SD, with 0.15 times the "
            "trait's own SD."
        )
    return gwas


def colocalize(task: tuple[FinishedRun, Trait, list[Path], Path]) -> dict[str, Any]:
    """Write the trait's rows to a file, and return its entry for the stage's record."""
    visit, trait, region_files, out = task
    assert trait.prior_sd is not None
    gwas = read_trait(trait, visit.variants)
    log_bf = coloc.log_bayes_factors(gwas.beta, gwas.se, trait.prior_sd)
    clumps = read_parquet(visit.path / "clumps.parquet", _CLUMP_COLUMNS)
    tested, colocalized = 0, Counter[str]()
    with RowWriter(out, COLOC) as writer:
        for regions in map(Regions.load, region_files):
            own = clumps.take(regions.clump_id)
            columns = _columns(regions, gwas, log_bf, visit.variants)
            writer.add(columns | columns_of(own) | {"trait": pa.repeat(trait.name, len(own))})
            tested += int(np.count_nonzero(columns["n_variants"] >= 2))
            colocalized.update(own["cell_type"].filter(columns["colocalized"]).to_pylist())
    return trait.to_json() | {
        "variants": gwas.counts,
        "median_se": float(np.nanmedian(gwas.se)) if gwas.counts["used"] else None,
        "clumps_tested": tested,
        "colocalized": dict(colocalized),
    }


def _columns(
    regions: Regions, gwas: Aligned, gwas_log_bf: np.ndarray, tested: RunVariants
) -> dict[str, Any]:
    variant = regions.variants()
    first, second = regions.log_bf, gwas_log_bf[variant]
    sums = coloc.region_sums(first, second, regions.starts)
    regional, alignment = coloc.hyprcoloc(sums)
    colocalized, absent = regional * alignment > coloc.COLOCALIZED_ABOVE, sums.candidate < 0
    best = variant[sums.candidate]
    candidate = tested.table.take(pa.array(best, mask=absent))
    unsigned = strand_ambiguous(candidate["ref"], candidate["alt"]) & gwas.doubtful_strand

    sets = [np.empty(0, np.int64)] * len(absent)
    for clump in np.flatnonzero(colocalized):
        entries = slice(*regions.starts[clump : clump + 2])
        sets[clump] = variant[entries][coloc.credible_set(first[entries], second[entries])]
    sizes = np.array([len(one) for one in sets])
    ids = tested.table["variant_id"].take(np.concatenate(sets))
    credible = pc.binary_join(pa.ListArray.from_arrays(np.r_[0, np.cumsum(sizes)], ids), ",")
    statuses = pa.array(["no_shared_variants", "one_shared_variant", "tested"])
    return {
        "n_variants": sums.n_variants,
        "status": statuses.take(np.minimum(sums.n_variants, 2)),
        "colocalized": colocalized,
        "ppfc": regional * alignment,
        "regional_prob": regional,
        "alignment_prob": alignment,
        **{f"pp_h{i}": posterior for i, posterior in enumerate(coloc.five_hypotheses(sums))},
        "candidate_id": candidate["variant_id"],
        "candidate_pos": candidate["pos"],
        "candidate_alt": candidate["alt"],
        "candidate_share": sums.candidate_share,
        "meqtl_beta": pa.array(regions.beta[sums.candidate], mask=absent),
        "gwas_beta": pa.array(gwas.beta[best], mask=absent | unsigned),
        "gwas_se": pa.array(gwas.se[best], mask=absent),
        "credible_size": pa.array(sizes, mask=~colocalized),
        "credible_set": pc.if_else(colocalized, credible, None),
        "other_index_in_region": regions.other_index,
    }
