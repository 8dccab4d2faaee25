"""Other tools' columns, from ours."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.genome.contigs import MAX_AUTOSOMES, contig_key
from hbiqtl.inputs.replication import normal_p
from hbiqtl.store.schemas import per_type
from hbiqtl.store.tables import by_type, matrix_of

_SMR_NUMBERS = {"X": "23", "Y": "24", "MT": "26"}


def hbi_layout(pairs: pa.Table, cell_types: list[str], unit: np.ndarray | float = 1.0) -> pa.Table:
    """pairs: as `fit` keeps them. unit: the copies of ALT, per pair, that an effect is for."""
    beta, se = (matrix_of(pairs, per_type(prefix, cell_types)) for prefix in ("hbi_beta", "hbi_se"))
    with np.errstate(divide="ignore", invalid="ignore"):
        z = np.where(beta == 0, 0, beta / se)
    scale = np.reshape(unit, (-1, 1))
    return pa.table(
        {
            "probe": pairs["cpg_id"],
            "probe_position": pairs["cpg_pos"],
            "snp": pairs["variant_id"],
            "chr": pairs["chrom"],
            "bp": pairs["pos"],
            "REF": pairs["ref"],
            "ALT": pairs["alt"],
            **by_type("BETA", cell_types, beta * scale),
            **by_type("SE", cell_types, se * scale),
            **by_type("STAT", cell_types, z),
            **by_type("P", cell_types, normal_p(z, np.ones(1))),
        }
    )


def smr_repeats(ids: pa.Array) -> pa.Array:
    """The IDs, as SMR is given them, that stand for several variants."""
    return repeated(_smr_word(ids))


def repeated(ids: pa.Array) -> pa.Array:
    counts = ids.value_counts()
    return counts.field("values").filter(pc.greater(counts.field("counts"), 1))


def places_for_repeats(ids: pa.Array, pairs: pa.Table, repeats: pa.Array) -> pa.Array:
    if not len(repeats):
        return ids
    place = (pairs[name].cast(pa.string()) for name in ("chrom", "pos", "ref", "alt"))
    return pc.if_else(pc.is_in(ids, repeats), pc.binary_join_element_wise(*place, ":"), ids)


def _smr_word(text: pa.Array) -> pa.Array:
    """SMR splits at spaces, commas, semicolons and all that is not ASCII, and knows no quotes."""
    return pc.replace_substring_regex(text, '[^!-~]|[,;"]', "_")


def _smr_chrom(chrom: pa.ChunkedArray) -> pa.Array:
    """SMR reads chromosomes as numbers."""
    names = chrom.combine_chunks().dictionary_encode()
    keys = [contig_key(name, MAX_AUTOSOMES) for name in names.dictionary.to_pylist()]
    return pa.array([_SMR_NUMBERS.get(key, key) for key in keys], pa.string()).take(names.indices)


def smr_layout(pairs: pa.Table, beta: np.ndarray, se: np.ndarray, repeats: pa.Array) -> pa.Table:
    """SMR wants no gaps and one variant for each ID."""
    snp = places_for_repeats(_smr_word(pairs["variant_id"]), pairs, repeats)
    table = {
        "SNP": _smr_word(snp) if len(repeats) else snp,
        "Chr": _smr_chrom(pairs["chrom"]),
        "BP": pairs["pos"],
        "A1": pairs["alt"],
        "A2": pairs["ref"],
        "Freq": pairs["af"],
        "Probe": _smr_word(pairs["cpg_id"]),
        "Probe_Chr": _smr_chrom(pairs["cpg_chrom"]),
        "Probe_bp": pairs["cpg_pos"],
        "Gene": _smr_word(pc.replace_substring(pairs["gene"], ";", "|")),
        "Orientation": pairs["gene_strand"],
        "b": beta,
        "se": se,
        "p": normal_p(beta, se),
    }
    return pa.table(table).filter(se > 0)
