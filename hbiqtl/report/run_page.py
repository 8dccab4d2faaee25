"""The page of a run."""

import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hbiqtl.errors import InputError
from hbiqtl.models.attribution.mixture import CALL_LFSR
from hbiqtl.models.downstream.coloc import M_VALUE_PRIOR_SD
from hbiqtl.models.markers.effects import Z_95
from hbiqtl.report.figures import signal_figures
from hbiqtl.report.figures.gwas import GwasTrack, gwas_tracks
from hbiqtl.report.figures.overview import SHOWN_PATTERNS
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.figures.signals import RawInputs, Signal, featured, find_signals
from hbiqtl.report.page import Picture, fill, picture
from hbiqtl.settings.common import VariantFilters
from hbiqtl.settings.report import FLANK, Report

log = logging.getLogger(__name__)

LISTED_PER_PATTERN = 20
LISTED_COLOCALIZED = 100


@dataclass(frozen=True)
class Detail:
    """A signal's part of the page."""

    signal: Signal
    reason: str
    pictures: dict[str, Picture]
    lacks_gwas: bool


def run_page(results: RunResults, settings: Report) -> str:
    reasons = dict.fromkeys(settings.cpg_ids(), "") or featured(results, settings.signals)
    inputs = RawInputs(results, settings)
    signals = find_signals(inputs, list(reasons))
    has_inputs = not signals or _has_inputs(inputs)
    tracks = _tracks(signals) if has_inputs else {}
    details = [
        Detail(
            signal,
            reason,
            _pictures(signal, settings, has_inputs, tracks.get(signal.cpg_id)),
            has_inputs and signal.trait is not None and signal.cpg_id not in tracks,
        )
        for signal, reason in zip(signals, reasons.values(), strict=True)
        if has_inputs or signal.stored is not None
    ]
    filters = VariantFilters.from_json(results.scan["settings"])
    return fill(
        "run.html",
        results,
        settings,
        scan=results.scan,
        notes=results.notes,
        details=details,
        has_inputs=has_inputs,
        anchors={detail.signal.cpg_id: f"signal-{i}" for i, detail in enumerate(details, 1)},
        types=list(_type_rows(results)),
        listed=_listed_signals(results, settings.top, [signal.cpg_id for signal in signals]),
        input_notes=[_without_folders(note, results) for note in results.scan["notes"]],
        files=[row | {"file": Path(row["file"]).name} for row in results.scan["sample_overlap"]],
        maf_bound=filters.maf_bound(len(results.scan["samples"])),
        keeps_flagged=filters.keep_flagged,
        samples_dropped=list(results.scan["samples_dropped"].items()),
        CALL_LFSR=CALL_LFSR,
        M_VALUE_PRIOR_SD=M_VALUE_PRIOR_SD,
        Z_95=Z_95,
        LISTED_PER_PATTERN=LISTED_PER_PATTERN,
    )


def _has_inputs(inputs: RawInputs) -> bool:
    try:
        _ = inputs.run.dataset.methylation
    except (InputError, OSError) as error:
        log.warning("The report has no locus plots, which need the run's inputs. %s", error)
        return False
    return True


def _tracks(signals: list[Signal]) -> dict[str, GwasTrack]:
    """By CpG."""
    tracks: dict[str, GwasTrack] = {}
    for trait in dict.fromkeys(signal.trait for signal in signals if signal.trait):
        own = [signal for signal in signals if signal.trait == trait]
        try:
            found = gwas_tracks(own[0].inputs, trait, own)
        except (InputError, OSError) as error:
            log.warning("Locus plots lack the GWAS of %s. %s", trait, error)
        else:
            tracks |= {signal.cpg_id: track for signal, track in zip(own, found, strict=True)}
    return tracks


def _pictures(
    signal: Signal, settings: Report, has_inputs: bool, gwas: GwasTrack | None
) -> dict[str, Picture]:
    results = signal.inputs.results
    wanted: dict[str, tuple[Any, ...]] = {"effects": ()}
    if has_inputs:
        wanted["locus"] = (FLANK, results.cell_types, gwas)
    if has_inputs and settings.individuals:
        wanted["genotype"] = ([],)
    return {
        name: picture(
            functools.partial(getattr(signal_figures, name), results, signal, *arguments),
            settings,
            name,
            f"--cpg={signal.cpg_id}",
        )
        for name, arguments in wanted.items()
    }


def _type_rows(results: RunResults) -> Iterator[dict[str, Any]]:
    alone, notes = dict(results.sharing), results.notes
    shares, errors = map(results.by_type, ("mean_proportions", "relative_standard_errors"))
    for name, share, error in zip(results.cell_types, shares, errors, strict=True):
        yield {
            "name": name,
            "share": share,
            "error": error,
            "reliability": (notes.get("reliability") or {}).get(name),
            "cpgs": notes[f"{results.calls}_cpgs"][name],
            "pairs": notes[f"{results.calls}_pairs"][name],
            "alone": alone.get((name,), 0) if alone else None,
            "clumps": results.records["clump"]["notes"]["clumps"][name]
            if "clump" in results.records
            else None,
        }


def _listed_signals(results: RunResults, top: int, drawn: list[str]) -> list[dict[str, Any]]:
    """The strongest CpGs mostly act in every type, so those of other kinds are added."""
    leads, colocalized = results.leads, results.colocalized
    named = [*drawn, *colocalized["cpg_id"].unique()[:LISTED_COLOCALIZED]]
    chosen = (leads.index < top) | leads["cpg_id"].isin(named)
    patterns = [types for types, _ in results.sharing[:SHOWN_PATTERNS]]
    patterns += [(name,) for name in results.cell_types if results.sharing]
    pattern = pd.Series(pd.factorize(leads["types"])[0])
    early = pattern.groupby(pattern).cumcount() < LISTED_PER_PATTERN
    rows = results.with_effects(leads[chosen | (early & leads["types"].isin(patterns))])

    cpgs = results.cpgs
    near = set(cpgs["cpg_id"][cpgs["variant_at_cpg"].eq(True)])
    colocalized = colocalized[colocalized["cpg_id"].isin(rows["cpg_id"])]
    traits = colocalized.groupby("cpg_id")["trait"].unique()
    effects = np.stack(
        [rows[results.columns(name)].to_numpy(float) for name in ("beta", "sd", "called")], 2
    )
    return [
        row
        | {"effects": own, "at_cpg": row["cpg_id"] in near, "traits": traits.get(row["cpg_id"], [])}
        for row, own in zip(rows.to_dict("records"), effects.tolist(), strict=True)
    ]


def _without_folders(note: str, results: RunResults) -> str:
    """A note may begin with the path of the file that it is about."""
    for row in results.scan["sample_overlap"]:
        if note.startswith(f"{row['file']}: "):
            return Path(row["file"]).name + note.removeprefix(row["file"])
    return note
