"""`hbiqtl clump`: each CpG's independent signals."""

from hbiqtl.result import text_table
from hbiqtl.scan.clumps import make_clumps
from hbiqtl.scan.finished import FinishedRun
from hbiqtl.settings.downstream import Clump


def run(settings: Clump) -> str:
    notes = make_clumps(FinishedRun.of(settings.run, settings), settings)
    rows = [
        [name, *(notes[unit][name] for unit in ("cpgs", "pairs", "clumps"))]
        for name in notes["cpgs"]
    ]
    return text_table(["Cell type", "CpGs", "Significant pairs", "Clumps"], rows)
