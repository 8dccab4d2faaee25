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
            "probe_position": pc.subtract(pairs["pos"], pairs["distance"]),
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
    counts = _smr_word(ids).value_counts()
    return counts.field("values").filter(pc.greater(counts.field("counts"), 1))


def _smr_word(text: pa.Array) -> pa.Array:
    """SMR splits at spaces, commas, semicolons and all that is not ASCII, and knows no quotes."""
    return pc.replace_substring_regex(text, '[^!-~]|[,;"]', "_")


def smr_layout(pairs: pa.Table, beta: np.ndarray, se: np.ndarray, repeats: pa.Array) -> pa.Table:
    """SMR reads chromosomes as numbers, and wants no gaps and one variant for each ID."""
    names = pairs["chrom"].combine_chunks().dictionary_encode()
    keys = [contig_key(name, MAX_AUTOSOMES) for name in names.dictionary.to_pylist()]
    chrom = pa.array([_SMR_NUMBERS.get(key, key) for key in keys], pa.string()).take(names.indices)
    snp, probe = _smr_word(pairs["variant_id"]), _smr_word(pairs["cpg_id"])
    if len(repeats):
        place = (pairs[name].cast(pa.string()) for name in ("chrom", "pos", "ref", "alt"))
        keys = _smr_word(pc.binary_join_element_wise(*place, ":"))
        snp = pc.if_else(pc.is_in(snp, repeats), keys, snp)
    table = {
        "SNP": snp,
        "Chr": chrom,
        "BP": pairs["pos"],
        "A1": pairs["alt"],
        "A2": pairs["ref"],
        "Freq": pairs["af"],
        "Probe": probe,
        "Probe_Chr": chrom,
        "Probe_bp": pc.subtract(pairs["pos"], pairs["distance"]),
        "Gene": _smr_word(pc.replace_substring(pairs["gene"], ";", "|")),
        "Orientation": pairs["gene_strand"],
        "b": beta,
        "se": se,
        "p": normal_p(beta, se),
    }
    return pa.table(table).filter(se > 0)
