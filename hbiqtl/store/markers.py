"""The files of `select-models`. docs/markers.md describes every column."""

from collections.abc import Sequence

import pyarrow as pa

from hbiqtl.store.schemas import DOUBLE, FLAG, INTEGER, TEXT, columns

STAGE = "select-models"
COMMON = "common"
"""The `group` of the rows that describe common panels."""
JOINT = "all"
"""The `cell_type` of the validation rows that take a marker's types together."""
RANGES = ("prob_0_10", "prob_10_20", "prob_20_30", "prob_30_40", "prob_40_50", "prob_50_100")
_PLACE = [*columns(TEXT, "chrom"), *columns(INTEGER, "pos"), *columns(FLAG, "variant_at_cpg")]


def cpgs_schema(models: Sequence[str]) -> pa.Schema:
    each = [(f"prob_{name}", DOUBLE) for name in models]
    best = [*columns(TEXT, "group cpg_id status model"), *columns(DOUBLE, "probability")]
    return pa.schema([*best, *each, *_PLACE])


def means_schema(cell_types: Sequence[str]) -> pa.Schema:
    each = [(f"mean_{name}", DOUBLE) for name in cell_types]
    return pa.schema([*columns(TEXT, "group cpg_id"), *each])


MARKERS = pa.schema(
    columns(TEXT, "group model cpg_id")
    + columns(DOUBLE, "probability q_value")
    + columns(FLAG, "common sex_effect")
    + _PLACE
    + columns(TEXT, "genes gene_regions island_relation")
)
EFFECTS = pa.schema(
    columns(TEXT, "group model cpg_id cell_type")
    + columns(DOUBLE, "delta sd lower upper")
    + columns(TEXT, "direction")
    + columns(DOUBLE, " ".join(RANGES) + " mean mean_sd reference_mean validation_delta")
)
SEX_EFFECTS = pa.schema(
    columns(TEXT, "model cpg_id cell_type group_a group_b")
    + columns(DOUBLE, "mean_a mean_b difference sd lower upper probability")
    + columns(FLAG, "flagged autosomal")
)
PANELS = pa.schema(
    columns(TEXT, "group model cell_types")
    + columns(INTEGER, "markers")
    + columns(DOUBLE, "share_hypomethylated")
    + columns(INTEGER, "sex_effects autosomal_markers autosomal_sex_effects")
    + columns(DOUBLE, "share_sex_effects share_autosomal_sex_effects")
    + columns(DOUBLE, "share_with_variant share_with_variant_others")
)
VALIDATION = pa.schema(
    columns(TEXT, "group model cell_type validation_group")
    + columns(INTEGER, "markers")
    + columns(DOUBLE, "share_in_credible share_in_predictive share_same_direction")
)
FEATURES = pa.schema(
    columns(TEXT, "group model annotation feature")
    + columns(INTEGER, "markers")
    + columns(DOUBLE, "share share_tested")
)
GENES = pa.schema(columns(TEXT, "group model gene") + columns(INTEGER, "markers tested"))
