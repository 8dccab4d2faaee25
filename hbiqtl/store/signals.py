"""The tables of `finemap`. docs/outputs.md says what each column means.

All are in the order of cpgs.parquet, which is that of the genome, and then of `signal`.
"""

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
    per_type,
)

MIN_PIP = 1e-6
"""A variant below this cannot matter to any later analysis, and is not stored."""

GROUP_ROWS = 4_000
"""Few enough signals that looking one up reads little else."""
SET_GROUP_ROWS = 8 * GROUP_ROWS
"""A search by variant opens every group of the credible sets, of about eight rows a signal."""


CREDIBLE_SETS = pa.schema([*CPG, ("signal", INTEGER), *VARIANT, *columns(SINGLE, "af pip")])
"""A row for each variant in a signal's 95% set, the likeliest first."""

SIGNAL_VARIANTS = pa.schema(
    [*columns(INTEGER, "row variant"), *columns(SINGLE, "pip log_bf beta_bulk")]
)
"""A row for each variant of a signal whose `pip` is at least MIN_PIP, in the genome's order.

`row` is a row of signals.parquet, and `variant` one of the run's `variants`, read end to end.
`log_bf` is the natural log of the variant's Bayes factor, and `beta_bulk` its effect in the tissue
per ALT allele on the mixing scale; both are given the CpG's other signals.
"""

SIGNAL_LD = pa.schema([*columns(INTEGER, "lead first"), ("r", pa.binary())])
"""A row for each row of signals.parquet. `r` has a signed byte for each variant of the CpG's
window, from the run's variant `first` on: LD_SCALE times its correlation with the variant `lead`.
"""
LD_SCALE = 127

CPG_SIGNALS = pa.schema([("cpg_id", TEXT), ("n_signals", INTEGER)])
"""A row for each row of cpgs.parquet."""


def signals(cell_types: Sequence[str]) -> pa.Schema:
    """`log_bf` is that of the mean Bayes factor of the `n_variants` in the CpG's window."""
    return pa.schema(
        [
            *CPG,
            ("gene", TEXT),
            ("q_value", DOUBLE),
            ("signal", INTEGER),
            *VARIANT,
            ("distance", INTEGER),
            *columns(SINGLE, "af pip"),
            ("credible_size", INTEGER),
            *columns(DOUBLE, "p_any neg_log10_p"),
            ("variance_explained", SINGLE),
            *effects(cell_types),
            *estimates(cell_types, "level"),
            *columns(FLAG, "under_probe in_reference"),
            *columns(SINGLE, "beta_bulk se_bulk purity log_bf"),
            *columns(INTEGER, "n n_variants"),
        ]
    )


def signal_nodes(nodes: Sequence[str]) -> pa.Schema:
    """A row for each row of signals.parquet, and a column for each type and clade of the lineage.

    `within_<node>` is the probability that all the types with an effect lie within the node, which
    is named as in `confined_to`. It is null where there were too few leads to learn patterns from.
    """
    within = [(name, SINGLE) for name in per_type("within", nodes)]
    return pa.schema([("cpg_id", TEXT), ("signal", INTEGER), *within])
