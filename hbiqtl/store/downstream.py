"""The tables of clump, coloc, enrich and replicate. Each command's docs page explains them."""

from collections.abc import Sequence

import pyarrow as pa

from hbiqtl.store.schemas import (
    DOUBLE,
    FLAG,
    INTEGER,
    PAIR_IDENTITY,
    SINGLE,
    TEXT,
    Fields,
    columns,
    pairs,
    per_type,
)

BULK = "bulk"
"""The `cell_type` of effects in the tissue as a whole."""
ANY = "any"
"""The `cell_type` of the union of all cell types' meQTLs."""
SHARED = "shared"
"""The `cell_type` of the signals with that verdict."""


CLUMPS = pa.schema(
    [
        ("clump_id", INTEGER),
        ("cell_type", TEXT),
        *PAIR_IDENTITY,
        *columns(DOUBLE, "beta z"),
        *columns(INTEGER, "rank n_members start end"),
    ]
)
CLUMP_MEMBERS = pa.schema(
    [("clump_id", INTEGER), ("cell_type", TEXT), *PAIR_IDENTITY, *columns(DOUBLE, "z r2")]
)
_COLOC = [
    ("n_variants", INTEGER),
    ("status", TEXT),
    ("colocalized", FLAG),
    *columns(DOUBLE, "ppfc regional_prob alignment_prob pp_h0 pp_h1 pp_h2 pp_h3 pp_h4"),
    ("candidate_id", TEXT),
    ("candidate_pos", INTEGER),
    ("candidate_alt", TEXT),
    *columns(DOUBLE, "candidate_share meqtl_beta gwas_beta gwas_se"),
    ("credible_size", INTEGER),
    ("credible_set", TEXT),
]
COLOC = pa.schema(
    [
        *columns(TEXT, "trait cpg_id gene"),
        ("signal", INTEGER),
        *columns(TEXT, "variant_id chrom"),
        ("pos", INTEGER),
        *columns(TEXT, "verdict confined_to"),
        *_COLOC,
        *columns(DOUBLE, "pip_covered proxy_r"),
        ("other_trait_signal", FLAG),
    ]
)
COLOC_ENRICHMENT = pa.schema(
    [
        *columns(TEXT, "trait cell_type"),
        ("loci", INTEGER),
        *columns(DOUBLE, "loci_within loci_expected score p threshold support"),
        *columns(FLAG, "significant best"),
    ]
)
CLUMP_COLOC = pa.schema(
    [
        *columns(TEXT, "trait cpg_id cell_type variant_id chrom"),
        *columns(INTEGER, "pos clump_id"),
        *_COLOC,
        ("other_index_in_region", FLAG),
    ]
)
CLUMP_COLOC_ENRICHMENT = pa.schema(
    [
        *columns(TEXT, "trait cell_type"),
        *columns(INTEGER, "colocalized all_colocalized clumps all_clumps"),
        *columns(DOUBLE, "score p_prop p_exact threshold"),
        ("significant", FLAG),
    ]
)
REPLICATION = pa.schema(
    [
        *columns(TEXT, "study cell_type their_type pairs matching"),
        *columns(INTEGER, "discovered matched"),
        *columns(
            DOUBLE, "significant same_sign replicated replicated_of_significant effect_correlation"
        ),
    ]
)
REPLICATION_PAIRS = pa.schema(
    [
        *columns(TEXT, "study cell_type"),
        *PAIR_IDENTITY,
        ("is_lead", FLAG),
        ("beta", DOUBLE),
        *columns(TEXT, "match proxy_id"),
        *columns(DOUBLE, "proxy_r replication_beta replication_p"),
        *columns(FLAG, "strand_ambiguous replicated"),
    ]
)
SIGNAL_REPLICATION = REPLICATION.append(pa.field("expected", DOUBLE))
SIGNAL_REPLICATION_PAIRS = pa.schema(
    [*REPLICATION_PAIRS, ("signal", INTEGER), ("expected", DOUBLE)]
)


def dense(cell_types: Sequence[str]) -> pa.Schema:
    """A kept pair's columns with the unshrunk effects, and the place first, as tabix expects."""
    unshrunk = [(name, DOUBLE) for p in ("ls_beta", "ls_se") for name in per_type(p, cell_types)]
    fields = sorted(pairs(cell_types), key=lambda field: field.name not in ("chrom", "pos"))
    return pa.schema(
        [*((f.name, DOUBLE if f.type == SINGLE else f.type) for f in fields), *unshrunk]
    )


def annotation_enrichment(keys: Sequence[str], of_signals: bool) -> pa.Schema:
    """keys: the columns that name a set of hits: cell_type, or group and model."""
    counts = columns(INTEGER, "hits_inside others_inside hits_outside others_outside")
    published = columns(DOUBLE, "log_odds_ratio ci_low ci_high p_fisher")
    contrast = columns(DOUBLE, "fold_contrast p_contrast q_contrast") if of_signals else []
    names = columns(TEXT, " ".join([*keys, "annotation"]))
    return pa.schema([*names, *_lead_test(of_signals), *contrast, *counts, *published])


def gene_set_enrichment(keys: Sequence[str], of_signals: bool) -> pa.Schema:
    names = columns(TEXT, " ".join([*keys, "gene_set description file"]))
    counts = columns(INTEGER, "set_hits set_genes all_hits all_genes")
    published = columns(DOUBLE, "p_hypergeometric q_hypergeometric")
    return pa.schema([*names, *_lead_test(of_signals), *counts, *published, ("hit_genes", TEXT)])


def _lead_test(of_signals: bool) -> Fields:
    """A signal is spread over its credible set, so a part of it can lie inside."""
    counts = [("leads", INTEGER), ("leads_inside", DOUBLE if of_signals else INTEGER)]
    return [*counts, *columns(DOUBLE, "leads_expected fold p_value q_value"), ("significant", FLAG)]
