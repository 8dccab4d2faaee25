"""The columns of coloc.parquet that signals and clumps have alike."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.inputs.alleles import strand_ambiguous
from hbiqtl.models.downstream import coloc
from hbiqtl.stages.coloc.traits import Gwas


def probabilities(
    sums: coloc.RegionSums,
    joint: np.ndarray,
    starts: np.ndarray,
    variant: np.ndarray,
    meqtl_beta: np.ndarray,
    gwas: Gwas,
    tested: pa.RecordBatch,
) -> dict[str, Any]:
    """By entry: joint is the log of both Bayes factors' product, and variant a row of `tested`."""
    regional, alignment = coloc.hyprcoloc(sums)
    colocalized, absent = regional * alignment > coloc.COLOCALIZED_ABOVE, sums.candidate < 0
    best, (beta, se) = variant[sums.candidate], gwas.estimates()
    candidate = tested.take(pa.array(best, mask=absent))
    doubtful_strand = gwas.notes()["doubtful_strand"]
    unsigned = strand_ambiguous(candidate["ref"], candidate["alt"]) & doubtful_strand

    sets = [np.empty(0, np.int64)] * len(absent)
    for region in np.flatnonzero(colocalized):
        entries = slice(*starts[region : region + 2])
        sets[region] = variant[entries][coloc.credible_set(joint[entries])]
    sizes = np.array([len(one) for one in sets])
    ids = tested["variant_id"].take(np.concatenate(sets))
    credible = pc.binary_join(pa.ListArray.from_arrays(np.r_[0, np.cumsum(sizes)], ids), ",")
    return {
        "trait": gwas.trait.name,
        "n_variants": sums.n_variants,
        "colocalized": colocalized,
        "ppfc": regional * alignment,
        "regional_prob": regional,
        "alignment_prob": alignment,
        **{f"pp_h{i}": posterior for i, posterior in enumerate(coloc.five_hypotheses(sums))},
        "candidate_id": candidate["variant_id"],
        "candidate_pos": candidate["pos"],
        "candidate_alt": candidate["alt"],
        "candidate_share": sums.candidate_share,
        "meqtl_beta": pa.array(meqtl_beta[sums.candidate], mask=absent),
        "gwas_beta": pa.array(beta[best], mask=absent | unsigned),
        "gwas_se": pa.array(se[best], mask=absent),
        "credible_size": pa.array(sizes, mask=~colocalized),
        "credible_set": pc.if_else(colocalized, credible, None),
    }


def counts_of(
    number: int, sums: coloc.RegionSums, columns: dict[str, Any], kinds: pa.ChunkedArray
) -> Counter[str]:
    """Those tested, and those colocalized by kind. A trait's name may hold anything, so its number
    stands for it.
    """
    found = kinds.filter(columns["colocalized"]).to_pylist()
    counts = Counter(f"{number}.{kind}" for kind in found)
    counts[f"tested.{number}"] = int(np.count_nonzero(sums.candidate >= 0))
    return counts
