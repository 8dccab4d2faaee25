"""`hbiqtl plot`: one of the report's figures as a file."""

import functools
import logging
from collections.abc import Callable

from matplotlib.figure import Figure

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.report.figures import signal_figures
from hbiqtl.report.figures.catalog import figures_of, open_results
from hbiqtl.report.figures.featured import Choice, Featured, RawInputs, choose, find_featured
from hbiqtl.report.figures.gwas import GwasTrack, gwas_tracks
from hbiqtl.report.figures.locus_figure import locus
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.figures.style import NothingToDrawError, render
from hbiqtl.result import Result
from hbiqtl.settings.report import SIGNAL_FIGURES, Plot
from hbiqtl.store.atomic import atomic_path
from hbiqtl.store.outputs import require_free
from hbiqtl.store.run import RunFolder

log = logging.getLogger(__name__)


def run(settings: Plot) -> Result:
    results = open_results(settings.run, settings.calls)
    require_free(settings.out, RunFolder(settings.run), settings.moved, settings.overwrite)
    figures = figures_of(results)
    try:
        if settings.figure in figures:
            draw: Callable[[], Figure] = functools.partial(figures[settings.figure], results)
        elif settings.figure in SIGNAL_FIGURES and isinstance(results, RunResults):
            draw = _of_featured(results, settings)
        else:
            names = [*figures, *(SIGNAL_FIGURES if isinstance(results, RunResults) else ())]
            raise NothingToDrawError(f"This folder's figures are {', '.join(names)}.")
        content = render(draw, settings.out.suffix[1:].lower(), settings.dpi)
    except NothingToDrawError as reason:
        raise InputError(f"{settings.run}: cannot draw {settings.figure}. {reason}") from None
    private = settings.figure == "genotype"
    with atomic_path(settings.out, private, settings.overwrite) as partial:
        partial.write_bytes(content)
    return Result(f"Wrote {settings.out}", settings.out)


def _of_featured(results: RunResults, settings: Plot) -> Callable[[], Figure]:
    for option, names, known in (
        ("--cell-type", settings.cell_type, results.cell_types),
        ("--trait", [settings.trait] if settings.trait else [], list(results.traits)),
    ):
        for name in set(names).difference(known):
            choices = f"choose from {examples(known, 20)}" if known else "run `coloc` first"
            raise InputError(f"{option} is {shown(name)}; {choices}.")
    chosen = {settings.cpg: Choice(signal=settings.signal)} if settings.cpg else choose(results, 1)
    if not chosen:
        raise NothingToDrawError("There is no signal, so name a CpG with --cpg.")
    (featured,) = find_featured(RawInputs(results, settings), chosen, settings.variant)
    cell_types = [name for name in results.cell_types if name in settings.cell_type]
    if settings.figure == "effects":
        return lambda: signal_figures.effects(results, featured)
    if settings.figure == "genotype":
        return lambda: signal_figures.genotype(results, featured, cell_types)
    gwas, cell_types = _gwas(featured, settings), cell_types or results.cell_types
    return lambda: locus(results, featured, settings.flank, cell_types, gwas)


def _gwas(featured: Featured, settings: Plot) -> GwasTrack | None:
    """A trait that the user did not name is not worth failing for."""
    trait = settings.trait or featured.trait
    if trait is None:
        return None
    _ = featured.locus
    try:
        return gwas_tracks(featured.inputs, trait, [featured])[0]
    except InputError as error:
        if settings.trait:
            raise
        log.warning("The plot lacks its GWAS. %s", error)
        return None
