"""The columns of a run's tables. docs/outputs.md says what each means."""

from collections.abc import Sequence

import pyarrow as pa

KEPT_LEVEL = 0.05
"""A run keeps, with evidence, every pair whose p_any times its window's tests is below this."""

TEXT, INTEGER, FLAG = pa.string(), pa.int64(), pa.bool_()
SINGLE, DOUBLE = pa.float32(), pa.float64()
"""Seven digits are plenty for an estimate, but a p-value needs the range of a double."""

Fields = list[tuple[str, pa.DataType]]


def columns(kind: pa.DataType, names: str) -> Fields:
    return [(name, kind) for name in names.split()]


def per_type(prefix: str, cell_types: Sequence[str]) -> list[str]:
    return [f"{prefix}_{cell_type}" for cell_type in cell_types]


def estimates(cell_types: Sequence[str], prefixes: str) -> Fields:
    """A column for each prefix and cell type."""
    return [(name, SINGLE) for prefix in prefixes.split() for name in per_type(prefix, cell_types)]


def covariance_columns(n_types: int) -> list[str]:
    """The lower triangle by rows, as numpy.tril_indices orders it."""
    return [f"cov_{i}_{j}" for i in range(n_types) for j in range(i + 1)]


CPG = [*columns(TEXT, "cpg_id cpg_chrom"), ("cpg_pos", INTEGER)]
VARIANT = [*columns(TEXT, "variant_id chrom"), ("pos", INTEGER), *columns(TEXT, "ref alt")]
PAIR_IDENTITY = [*CPG, *VARIANT, ("distance", INTEGER), ("af", SINGLE)]
_TESTS = [
    ("n", INTEGER),
    *columns(DOUBLE, "p_any neg_log10_p p_joint p_bulk"),
    *columns(SINGLE, "beta_bulk se_bulk"),
]
_CPG_STATS = [
    *columns(TEXT, "cpg_id chrom"),
    ("cpg_pos", INTEGER),
    ("status", TEXT),
    ("n_variants", INTEGER),
    ("n_tests", DOUBLE),
    ("variant_id", TEXT),
    ("distance", INTEGER),
    *columns(DOUBLE, "p_any neg_log10_p neg_log10_p_bulk"),
    ("mean_beta", SINGLE),
    ("variant_at_cpg", FLAG),
]

VARIANTS = pa.schema([*VARIANT, ("af", SINGLE)])
DROPPED_VARIANTS = pa.schema([("chrom", TEXT), ("pos", INTEGER), ("reason", TEXT)])
HISTOGRAM = pa.schema([("test", TEXT), ("neg_log10_p", DOUBLE), ("count", INTEGER)])
SAMPLE_SCORES = pa.schema(
    [("sample", TEXT), ("agreement", SINGLE), ("suspect", FLAG), ("best_match", TEXT)]
)
CPGS = pa.schema(
    [
        *_CPG_STATS,
        *columns(DOUBLE, "p_cpg q_value"),
        ("significant", FLAG),
        ("q_bulk", DOUBLE),
        ("significant_bulk", FLAG),
        ("in_reference", FLAG),
        *columns(TEXT, "gene island_relation"),
    ]
)
CPG_ANNOTATIONS = pa.schema(
    columns(TEXT, "cpg_id gene gene_strand island_relation")
    + columns(INTEGER, "probe_side probe_design")
)
GENES = pa.schema(
    [
        *columns(TEXT, "gene chrom"),
        *columns(INTEGER, "start end"),
        ("strand", TEXT),
        ("from_probes", FLAG),
    ]
)
PUBLISHED = pa.schema(
    [
        *PAIR_IDENTITY,
        ("cell_type", TEXT),
        *columns(SINGLE, "hbi_beta hbi_se"),
        *columns(DOUBLE, "hbi_p p_any"),
    ]
)
BULK = pa.schema([*PAIR_IDENTITY, *_TESTS])


def pairs(cell_types: Sequence[str]) -> pa.Schema:
    hbi = estimates(cell_types, "hbi_beta hbi_se")
    return pa.schema([*PAIR_IDENTITY, *_TESTS, *hbi, ("hbi_converged", FLAG)])


def evidence(cell_types: Sequence[str], sorted_cells: bool) -> pa.Schema:
    """`pair` is a row of the same chunk's pairs, and `cpg` one of its cpg_stats."""
    return pa.schema(
        [
            *columns(INTEGER, "pair cpg"),
            ("is_lead", FLAG),
            ("dosage_sd", SINGLE),
            *estimates(cell_types, "ls_beta sorted_beta sorted_se" if sorted_cells else "ls_beta"),
            *((name, SINGLE) for name in covariance_columns(len(cell_types))),
        ]
    )


def cpg_stats(cell_types: Sequence[str]) -> pa.Schema:
    return pa.schema([*_CPG_STATS, *estimates(cell_types, "level")])


def effects(cell_types: Sequence[str]) -> Fields:
    """What scan/effects.py makes of a pair's evidence."""
    return [
        *columns(TEXT, "verdict confined_to"),
        ("verdict_prob", SINGLE),
        ("outside_saturated", FLAG),
        ("p_heterogeneity", DOUBLE),
        ("pattern", TEXT),
        *columns(SINGLE, "pattern_prob points_bulk points_se_bulk"),
        *estimates(cell_types, "points points_sd beta sd lfsr"),
    ]


def meqtls(cell_types: Sequence[str]) -> pa.Schema:
    unshrunk = estimates(cell_types, "ls_beta ls_se hbi_beta")
    return pa.schema([*PAIR_IDENTITY, *_TESTS, ("is_lead", FLAG), *effects(cell_types), *unshrunk])
