"""The tables with a row for each CpG or marker. Each function yields them a block at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from hbiqtl.models.markers.effects import Z_95, Validation, range_probabilities
from hbiqtl.models.markers.evidence import STATUSES
from hbiqtl.stages.select_models.results import MarkerFits
from hbiqtl.store.markers import RANGES
from hbiqtl.store.tables import Columns, RowWriter

BLOCK_ROWS = 2**17


def write_blocks(path: Path, schema: pa.Schema, blocks: Iterable[Columns]) -> None:
    """The columns that a block lacks are null."""
    with RowWriter(path, schema) as writer:
        for block in blocks:
            writer.add(dict.fromkeys(schema.names) | block)


def cpgs(results: MarkerFits) -> Iterator[Columns]:
    names = results.models.names
    for group, fit in results.fits.items():
        for start in range(0, len(fit.status), BLOCK_ROWS):
            part = slice(start, start + BLOCK_ROWS)
            z, status = fit.probabilities[:, part], fit.status[part]
            yield {
                "group": group,
                "status": pa.array(STATUSES).take(status),
                "model": pa.array(names).take(pa.array(z.argmax(axis=0), mask=status > 0)),
                "probability": z.max(axis=0),
                **{f"prob_{name}": row for name, row in zip(names, z, strict=True)},
                **results.sites.columns(start + np.arange(len(status))),
            }


def markers(results: MarkerFits) -> Iterator[Columns]:
    manifest = results.sites.manifest
    annotations = manifest.annotations if manifest else {}
    for group, model, panel in results.panels():
        common = np.isin(panel.rows, results.common[model])
        flagged = np.isin(panel.rows, results.common[model][results.sex_effect[model]])
        yield {
            "group": group,
            "model": results.models.names[model],
            "probability": results.fits[group].probabilities[model, panel.rows],
            "q_value": panel.q_value,
            "common": common,
            "sex_effect": pa.array(flagged, mask=~common) if len(results.fits) > 1 else None,
            **results.sites.columns(panel.rows),
            **{name: cells.take(panel.rows) for name, cells in annotations.items()},
        }


def effects(results: MarkerFits, checks: dict[tuple[str, int], Validation]) -> Iterator[Columns]:
    for group, model, panel in results.panels():
        found, check = panel.effects, checks.get((group, model))
        delta, sd = found.delta.ravel(), found.sd.ravel()
        sign = pa.array((delta > 0).astype(np.int8), mask=np.isnan(delta))
        yield {
            "group": group,
            **_by_member(results, model, panel.rows),
            **_interval("delta", delta, sd),
            "direction": pa.array(["hypo", "hyper"]).take(sign),
            **dict(zip(RANGES, range_probabilities(delta, sd), strict=True)),
            "mean": found.mean.ravel(),
            "mean_sd": found.mean_sd.ravel(),
            "reference_mean": found.reference_mean.ravel(),
            "validation_delta": check.delta.ravel() if check else None,
        }


def sex_effects(results: MarkerFits) -> Iterator[Columns]:
    autosomal, unplaced = results.sites.autosomal, results.sites.pos < 0
    for model, rows in results.common.items():
        repeated = np.repeat(rows, len(results.models.members[model]))
        for first, second, between in results.differences(model):
            yield {
                **_by_member(results, model, rows),
                "group_a": first,
                "group_b": second,
                "mean_a": between.first.ravel(),
                "mean_b": between.second.ravel(),
                **_interval("difference", between.difference.ravel(), between.sd.ravel()),
                "probability": between.probability.ravel(),
                "flagged": between.flagged.ravel(),
                "autosomal": pa.array(autosomal[repeated], mask=unplaced[repeated]),
            }


def means(results: MarkerFits, by_group: dict[str, np.ndarray]) -> Iterator[Columns]:
    """by_group: (markers, types) plain means."""
    ids, names = results.sites.ids.take(results.marker_rows), results.models.cell_types
    for group, values in by_group.items():
        each = {f"mean_{name}": column for name, column in zip(names, values.T, strict=True)}
        yield {"group": group, "cpg_id": ids, **each}


def _by_member(results: MarkerFits, model: int, rows: np.ndarray) -> Columns:
    names = results.member_names(model)
    return {
        "model": results.models.names[model],
        "cpg_id": results.sites.ids.take(np.repeat(rows, len(names))),
        "cell_type": pa.array(names).take(np.tile(np.arange(len(names)), len(rows))),
    }


def _interval(name: str, centre: np.ndarray, sd: np.ndarray) -> Columns:
    return {name: centre, "sd": sd, "lower": centre - Z_95 * sd, "upper": centre + Z_95 * sd}
