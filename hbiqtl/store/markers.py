"""The files of `select-models`. docs/markers.md describes every column."""

from collections.abc import Sequence

import pyarrow as pa

STAGE = "select-models"
COMMON = "common"
"""The `group` of the rows that describe common panels."""
JOINT = "all"
"""The `cell_type` of the validation rows that take a marker's types together."""
RANGES = ("prob_0_10", "prob_10_20", "prob_20_30", "prob_30_40", "prob_40_50", "prob_50_100")


def _fields(kind: pa.DataType, names: str) -> list[pa.Field]:
    return [pa.field(name, kind) for name in names.split()]


_TEXT, _COUNT, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_PLACE = [*_fields(_TEXT, "chrom"), *_fields(_COUNT, "pos"), *_fields(_FLAG, "variant_at_cpg")]


def cpgs_schema(models: Sequence[str]) -> pa.Schema:
    each = [pa.field(f"prob_{name}", _REAL) for name in models]
    best = [*_fields(_TEXT, "group cpg_id status model"), *_fields(_REAL, "probability")]
    return pa.schema([*best, *each, *_PLACE])


def means_schema(cell_types: Sequence[str]) -> pa.Schema:
    each = [pa.field(f"mean_{name}", _REAL) for name in cell_types]
    return pa.schema([*_fields(_TEXT, "group cpg_id"), *each])


MARKERS = pa.schema(
    _fields(_TEXT, "group model cpg_id")
    + _fields(_REAL, "probability q_value")
    + _fields(_FLAG, "common")
    + _fields(_REAL, "panel_probability")
    + _fields(_FLAG, "rescued sex_effect")
    + _PLACE
    + _fields(_TEXT, "genes gene_regions island_relation")
)
EFFECTS = pa.schema(
    _fields(_TEXT, "group model cpg_id cell_type")
    + _fields(_REAL, "delta sd lower upper")
    + _fields(_TEXT, "direction")
    + _fields(_REAL, " ".join(RANGES) + " mean mean_sd reference_mean validation_delta")
)
SEX_EFFECTS = pa.schema(
    _fields(_TEXT, "model cpg_id cell_type group_a group_b")
    + _fields(_REAL, "mean_a mean_b difference sd lower upper probability")
    + _fields(_FLAG, "flagged autosomal")
)
PANELS = pa.schema(
    _fields(_TEXT, "group model cell_types")
    + _fields(_COUNT, "markers rescued")
    + _fields(_REAL, "ceiling lookalike_share share_hypomethylated")
    + _fields(_COUNT, "sex_effects autosomal_markers autosomal_sex_effects")
    + _fields(_REAL, "share_sex_effects share_autosomal_sex_effects")
    + _fields(_REAL, "share_with_variant share_with_variant_others")
)
VALIDATION = pa.schema(
    _fields(_TEXT, "group model cell_type validation_group")
    + _fields(_COUNT, "markers")
    + _fields(_REAL, "share_in_credible share_in_predictive share_same_direction")
)
FEATURES = pa.schema(
    _fields(_TEXT, "group model annotation feature")
    + _fields(_COUNT, "markers")
    + _fields(_REAL, "share share_tested")
)
GENES = pa.schema(_fields(_TEXT, "group model gene") + _fields(_COUNT, "markers tested"))
