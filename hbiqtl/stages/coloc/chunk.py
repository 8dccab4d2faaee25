"""A worker's task: test one chunk's clumps against every trait."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.genome.places import RunVariants
from hbiqtl.inputs.alleles import strand_ambiguous
from hbiqtl.models.downstream import coloc
from hbiqtl.scan.chunk_rows import ChunkRows, RowGroups
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import Coloc
from hbiqtl.stages.coloc.regions import Regions, regions_of
from hbiqtl.stages.coloc.traits import Gwas
from hbiqtl.store.chunks import Writers
from hbiqtl.store.tables import columns_of


class Shared(NamedTuple):
    run: OpenRun
    groups: RowGroups
    settings: Coloc
    traits: list[Gwas]


def colocalize(shared: Shared, chunk: int, writers: Writers) -> Counter[str]:
    """Counts go by the trait's number, since its name may hold anything."""
    run, counts = shared.run, Counter[str]()
    for clumps, regions in regions_of(ChunkRows(run, shared.groups, chunk), shared.settings):
        variant = regions.variants()
        for number, gwas in enumerate(shared.traits):
            columns = _columns(regions, variant, gwas, run.variants)
            trait = {"trait": pa.repeat(gwas.trait.name, len(clumps))}
            writers["coloc"].add(columns_of(clumps) | columns | trait)
            counts[f"tested.{number}"] += int(np.count_nonzero(columns["n_variants"] >= 2))
            found = clumps["cell_type"].filter(columns["colocalized"]).to_pylist()
            counts.update(f"{number}.{name}" for name in found)
    return counts


def _columns(
    regions: Regions, variant: np.ndarray, gwas: Gwas, tested: RunVariants
) -> dict[str, Any]:
    assert gwas.trait.prior_sd is not None
    (beta, se), near = gwas.estimates(), slice(variant.min(), variant.max() + 1)
    log_bf = coloc.log_bayes_factors(np.array(beta[near]), np.array(se[near]), gwas.trait.prior_sd)
    first, second = regions.log_bf, log_bf[variant - near.start]
    doubtful_strand = gwas.notes()["doubtful_strand"]
    sums = coloc.region_sums(first, second, regions.starts)
    regional, alignment = coloc.hyprcoloc(sums)
    colocalized, absent = regional * alignment > coloc.COLOCALIZED_ABOVE, sums.candidate < 0
    best = variant[sums.candidate]
    candidate = tested.table.take(pa.array(best, mask=absent))
    unsigned = strand_ambiguous(candidate["ref"], candidate["alt"]) & doubtful_strand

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
        "gwas_beta": pa.array(beta[best], mask=absent | unsigned),
        "gwas_se": pa.array(se[best], mask=absent),
        "credible_size": pa.array(sizes, mask=~colocalized),
        "credible_set": pc.if_else(colocalized, credible, None),
        "other_index_in_region": regions.other_index,
    }
