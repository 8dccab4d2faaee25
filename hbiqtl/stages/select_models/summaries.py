"""The tables that sum each panel up."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hbiqtl.inputs.manifest import Manifest
from hbiqtl.models.markers.effects import Validation
from hbiqtl.stages.select_models.results import MarkerFits
from hbiqtl.store.markers import COMMON, JOINT
from hbiqtl.store.tables import Columns

Row = dict[str, Any]


def share(flags: np.ndarray) -> float | None:
    """The mean of the flags that are not NaN, if there are any."""
    known = flags[~np.isnan(flags)]
    return float(known.mean()) if known.size else None


def panels(results: MarkerFits) -> Iterator[Row]:
    has_variant, listed = results.sites.has_variant, list(results.listings())
    others = {group: tested.copy() for group, *_, tested in listed}
    for group, _, rows, _ in listed:
        others[group][results.marker_rows if group == COMMON else rows] = False
    variant_elsewhere = {group: share(has_variant[mask]) for group, mask in others.items()}
    for group, model, rows, _ in listed:
        row: Row = {
            "group": group,
            "model": results.models.names[model],
            "cell_types": "+".join(results.member_names(model)),
            "markers": len(rows),
            "share_with_variant": share(has_variant[rows]),
            "share_with_variant_others": variant_elsewhere[group],
        }
        if group == COMMON:
            delta = np.array([results.common_effects(g, model).delta for g in results.fits])
        else:
            delta = results.fits[group].panels[model].effects.delta
        row["share_hypomethylated"] = share(delta[~np.isnan(delta)] < 0)
        yield row | (_sex_effects(results, model) if group == COMMON else {})


def _sex_effects(results: MarkerFits, model: int) -> Row:
    flagged = results.sex_effect[model]
    row: Row = {"sex_effects": int(flagged.sum()), "share_sex_effects": share(flagged)}
    if (results.sites.pos > 0).any():
        flagged = flagged[results.sites.autosomal[results.common[model]]]
        row["autosomal_markers"] = len(flagged)
        row["autosomal_sex_effects"] = int(flagged.sum())
        row["share_autosomal_sex_effects"] = share(flagged)
    return row


def validation(
    results: MarkerFits, checks: dict[tuple[str, int], Validation], against: dict[str, str]
) -> Iterator[Row]:
    for (group, model), check in checks.items():
        if not results.models.reference(model):
            continue
        known, names = ~np.isnan(check.delta), results.member_names(model)
        for name, own in [*((name, [j]) for j, name in enumerate(names)), (JOINT, slice(None))]:
            rows = known[:, own].any(axis=1)
            row: Row = {"group": group, "model": results.models.names[model], "cell_type": name}
            for measure in ("in_credible", "in_predictive", "same_direction"):
                passed = (getattr(check, measure) | ~known)[:, own].all(axis=1)
                row[f"share_{measure}"] = share(passed[rows])
            yield row | {"validation_group": against[group], "markers": int(rows.sum())}


def features(results: MarkerFits, manifest: Manifest) -> Iterator[Columns]:
    for annotation in [name for name in manifest.annotations if name != "genes"]:
        for block, labels, _, _ in _label_counts(results, manifest, annotation):
            yield block | {"annotation": annotation, "feature": labels}


def genes(results: MarkerFits, manifest: Manifest) -> Iterator[Columns]:
    for block, labels, markers, tested in _label_counts(results, manifest, "genes"):
        hit = np.argsort(-markers, kind="stable")[: np.count_nonzero(markers)]
        counts = {"gene": labels.take(hit), "markers": markers[hit], "tested": tested[hit]}
        yield {"group": block["group"], "model": block["model"], **counts}


def _label_counts(
    results: MarkerFits, manifest: Manifest, annotation: str
) -> Iterator[tuple[Columns, pa.Array, np.ndarray, np.ndarray]]:
    """Per panel: its shares, the labels, and each label's count of markers and of tested CpGs."""
    rows, codes, names = manifest.labels(annotation)
    labels = pa.array(names, pa.string())
    listed = manifest.annotations[annotation].is_valid().to_numpy(zero_copy_only=False)

    def count(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount(codes[chosen[rows]], minlength=len(names))
        return counts, counts / (np.count_nonzero(chosen & listed) or np.nan)

    background = {}
    for group, model, members, tested in results.listings():
        if group not in background:
            background[group] = count(tested)
        in_panel = np.zeros(len(tested), bool)
        in_panel[members] = True
        (markers, shares), (totals, usual) = count(in_panel), background[group]
        block = {"group": group, "model": results.models.names[model], "markers": markers}
        yield block | {"share": shares, "share_tested": usual}, labels, markers, totals
