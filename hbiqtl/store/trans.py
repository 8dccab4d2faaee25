"""The tables of `trans`. docs/trans.md says what each column means."""

from collections.abc import Sequence

import pyarrow as pa

from hbiqtl.store.schemas import (
    DOUBLE,
    FLAG,
    INTEGER,
    PAIR_IDENTITY,
    SINGLE,
    TEXT,
    columns,
    effects,
)

HOTSPOTS = pa.schema(
    [
        *columns(TEXT, "variant_id chrom"),
        *columns(INTEGER, "pos n_cpgs n_resolved"),
        ("cell_types", TEXT),
        ("n_agreeing", INTEGER),
        ("composition_suspect", FLAG),
    ]
)


def trans(cell_types: Sequence[str]) -> pa.Schema:
    return pa.schema(
        [
            *(column for column in PAIR_IDENTITY if column[0] != "distance"),
            ("n", INTEGER),
            *columns(DOUBLE, "p_bulk neg_log10_p"),
            *columns(SINGLE, "beta_bulk se_bulk"),
            *columns(FLAG, "significant is_lead composition_suspect"),
            ("composition_share", SINGLE),
            ("p_proportions", DOUBLE),
            *effects(cell_types),
        ]
    )
