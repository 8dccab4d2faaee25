"""`hbiqtl report`: one page of results that needs no other file."""

from hbiqtl.errors import InputError
from hbiqtl.report.figures.catalog import open_results
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.marker_page import marker_page
from hbiqtl.report.run_page import run_page
from hbiqtl.result import Result
from hbiqtl.settings.report import Report
from hbiqtl.store.atomic import atomic_path

NAME = "report.html"


def run(settings: Report) -> Result:
    results = open_results(settings.run, settings.calls)
    if settings.cpg and not isinstance(results, RunResults):
        raise InputError(f"{settings.run}: holds markers, and --cpg is for the signals of a run.")
    with results.folder.stage("report", settings, list(results.folder.sources())) as draft:
        if isinstance(results, RunResults):
            page = run_page(results, settings)
        else:
            page = marker_page(results, settings)
        with atomic_path(draft.path(NAME), private=settings.individuals) as partial:
            partial.write_text(page, encoding="utf-8")
    return Result(f"Wrote {settings.run / NAME}", settings.run / NAME)
