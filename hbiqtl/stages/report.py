"""`hbiqtl report`: one page of results that needs no other file."""

from hbiqtl.errors import InputError
from hbiqtl.report.figures.catalog import open_results
from hbiqtl.report.figures.run_results import RunResults
from hbiqtl.report.marker_page import marker_page
from hbiqtl.report.run_page import run_page
from hbiqtl.settings.report import Report
from hbiqtl.store import markers

NAME = "report.html"


def run(settings: Report) -> str:
    results = open_results(settings.run, settings.calls)
    if settings.cpg and not isinstance(results, RunResults):
        raise InputError(f"{settings.run}: holds markers, and --cpg is for the signals of a run.")
    sources = ["fit", "call"] if isinstance(results, RunResults) else [markers.STAGE]
    with results.folder.stage("report", settings, [*sources, *results.records]) as draft:
        if isinstance(results, RunResults):
            page = run_page(results, settings)
        else:
            page = marker_page(results, settings)
        draft.path(NAME).write_text(page, encoding="utf-8")
    return f"Wrote {settings.run / NAME}"
