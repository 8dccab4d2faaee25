"""The tables of `trans`. docs/trans.md says what each column means."""

from collections.abc import Sequence

import pyarrow as pa

from hbiqtl.store.schemas import (
    CPG,
    DOUBLE,
    FLAG,
    INTEGER,
    SINGLE,
    TEXT,
    VARIANT,
    columns,
    effects,
    estimates,
)


def trans(cell_types: Sequence[str]) -> pa.Schema:
    return pa.schema(
        [
            *CPG,
            *VARIANT,
            ("af", SINGLE),
            ("n", INTEGER),
            *columns(DOUBLE, "p_bulk neg_log10_p"),
            *columns(SINGLE, "beta_bulk se_bulk"),
            *columns(FLAG, "significant is_lead composition_suspect"),
            ("composition_share", SINGLE),
            ("p_proportions", DOUBLE),
            *effects(cell_types),
        ]
    )


def hotspots(cell_types: Sequence[str]) -> pa.Schema:
    return pa.schema(
        [
            *columns(TEXT, "variant_id chrom"),
            *columns(INTEGER, "pos n_cpgs"),
            ("mean_neg_log10_p", SINGLE),
            ("composition_suspect", FLAG),
            *columns(TEXT, "called_in verdict confined_to"),
            ("verdict_prob", SINGLE),
            *estimates(cell_types, "beta sd lfsr"),
        ]
    )
