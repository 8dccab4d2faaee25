"""The page of a run."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hbiqtl.errors import InputError
from hbiqtl.models.attribution import CALL_LFSR
from hbiqtl.models.downstream.coloc import M_VALUE_PRIOR_SD
from hbiqtl.models.markers.effects import Z_95
from hbiqtl.models.signals.search import MIN_PURITY
from hbiqtl.report.figures import signal_figures
from hbiqtl.report.figures.featured import Choice, Featured, RawInputs, choose, find_featured
from hbiqtl.report.figures.gwas import GwasTrack, gwas_tracks
from hbiqtl.report.figures.locus_figure import locus
from hbiqtl.report.figures.overview import SHOWN_PATTERNS
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.page import Picture, fill, picture
from hbiqtl.settings.report import FLANK, Report

log = logging.getLogger(__name__)

LISTED_PER_PATTERN = 20
LISTED_COLOCALIZED = 100


@dataclass(frozen=True)
class Detail:
    """A signal's part of the page."""

    featured: Featured
    reason: str
    pictures: dict[str, Picture]
    lacks_gwas: bool


def run_page(results: RunResults, settings: Report) -> str:
    chosen = dict.fromkeys(settings.cpg_ids(), Choice()) or choose(results, settings.signals)
    inputs = RawInputs(results, settings)
    featured = find_featured(inputs, chosen)
    has_inputs = not featured or _has_inputs(inputs)
    tracks = _tracks(featured) if has_inputs else {}
    details = [
        Detail(
            one,
            choice.reason,
            _pictures(one, settings, has_inputs, tracks.get(one.cpg_id)),
            has_inputs and one.trait is not None and one.cpg_id not in tracks,
        )
        for one, choice in zip(featured, chosen.values(), strict=True)
        if has_inputs or one.stored is not None
    ]
    filters = results.run.settings
    return fill(
        "run.html",
        results,
        settings,
        scan=results.scan,
        notes=results.notes,
        details=details,
        has_inputs=has_inputs,
        anchors={detail.featured.cpg_id: f"signal-{i}" for i, detail in enumerate(details, 1)},
        types=list(_type_rows(results)),
        listed=_listed_signals(results, settings.top, [one.cpg_id for one in featured]),
        input_notes=[_without_folders(note, results) for note in results.scan["notes"]],
        files=[row | {"file": Path(row["file"]).name} for row in results.scan["sample_overlap"]],
        maf_bound=filters.maf_bound(len(results.scan["samples"])),
        keeps_flagged=filters.keep_flagged,
        samples_dropped=list(results.scan["samples_dropped"].items()),
        CALL_LFSR=CALL_LFSR,
        M_VALUE_PRIOR_SD=M_VALUE_PRIOR_SD,
        MIN_PURITY=MIN_PURITY,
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


def _tracks(featured: list[Featured]) -> dict[str, GwasTrack]:
    """By CpG."""
    tracks: dict[str, GwasTrack] = {}
    for trait in dict.fromkeys(one.trait for one in featured if one.trait):
        own = [one for one in featured if one.trait == trait]
        try:
            found = gwas_tracks(own[0].inputs, trait, own)
        except (InputError, OSError) as error:
            log.warning("Locus plots lack the GWAS of %s. %s", trait, error)
        else:
            tracks |= {one.cpg_id: track for one, track in zip(own, found, strict=True)}
    return tracks


def _pictures(
    featured: Featured, settings: Report, has_inputs: bool, gwas: GwasTrack | None
) -> dict[str, Picture]:
    results = featured.inputs.results
    wanted = {"effects": lambda: signal_figures.effects(results, featured)}
    if has_inputs:
        wanted["locus"] = lambda: locus(results, featured, FLANK, results.cell_types, gwas)
    if has_inputs and settings.individuals:
        wanted["genotype"] = lambda: signal_figures.genotype(results, featured, [])
    options = [f"--cpg={featured.cpg_id}"]
    if featured.signal:
        options.append(f"--signal={featured.signal}")
    return {name: picture(draw, settings, name, *options) for name, draw in wanted.items()}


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
    """The strongest mostly act in every type, so those of other kinds are added."""
    found = results.findings
    colocalized = results.traits_of(found)
    chosen = (found.index < top) | found["cpg_id"].isin(drawn)
    chosen |= found.index.isin(colocalized["finding"].unique()[:LISTED_COLOCALIZED])
    patterns = [types for types, _ in results.sharing[:SHOWN_PATTERNS]]
    patterns += [(name,) for name in results.cell_types if results.sharing]
    pattern = pd.Series(pd.factorize(found["types"])[0])
    early = pattern.groupby(pattern).cumcount() < LISTED_PER_PATTERN
    rows = results.with_effects(found[chosen | (early & found["types"].isin(patterns))])

    cpgs = results.cpgs
    near = set(cpgs["cpg_id"][cpgs["variant_at_cpg"].eq(True)])
    colocalized = colocalized[colocalized["finding"].isin(rows.index)]
    traits = colocalized.groupby("finding")["trait"].unique()
    effects = np.stack(
        [rows[results.columns(name)].to_numpy(float) for name in ("beta", "sd", "called")], 2
    )
    return [
        row | {"effects": own, "at_cpg": row["cpg_id"] in near, "traits": traits.get(index, [])}
        for (index, row), own in zip(rows.to_dict("index").items(), effects.tolist(), strict=True)
    ]


def _without_folders(note: str, results: RunResults) -> str:
    """A note may begin with the path of the file that it is about."""
    for row in results.scan["sample_overlap"]:
        if note.startswith(f"{row['file']}: "):
            return Path(row["file"]).name + note.removeprefix(row["file"])
    return note
