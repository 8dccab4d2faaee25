"""`hbiqtl simulate`: workers write one segment of the genome each, and the pieces are joined."""

import itertools
import os
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from pysam import BGZFile, tabix_index

from hbiqtl.inputs.files import BGZF_END
from hbiqtl.models.simulation.genome import Segment, lay_out
from hbiqtl.parallel.tasks import run_tasks
from hbiqtl.result import Result, text_table
from hbiqtl.settings.simulate import Simulate
from hbiqtl.stages.simulate.cast import cast_of, sample_files
from hbiqtl.stages.simulate.extras import extra_parts, gene_sets
from hbiqtl.stages.simulate.segment import Drawn, Part, cohort_parts
from hbiqtl.store.folder import Folder

WORKER_BYTES = 400 * 2**20


def run(settings: Simulate) -> Result:
    folder = Folder(settings.out)
    folder.require_folder()
    if settings.overwrite or not folder.is_current("simulate", settings):
        with folder.stage("simulate", settings) as draft:
            _write(settings, draft.scratch)
    with (settings.out / "truth.tsv").open("rb") as truth:
        cpgs = itertools.groupby(row.partition(b"\t")[0] for row in truth)
        meqtls = sum(1 for _ in cpgs) - 1
    rows = [
        ("People", settings.samples),
        ("Cell types", settings.cell_types),
        ("Variants", settings.variants),
        ("CpGs", settings.cpgs),
        ("CpGs with a meQTL", meqtls),
        ("Sorted-cell donors", settings.sorted_donors),
    ]
    sorted_types = ", ".join(cast_of(settings).sorted_samples()) or "none"
    summary = (
        f"{text_table(['Simulated', 'Count'], rows)}\n"
        f"Sorted types: {sorted_types}. The files are in {settings.out}."
    )
    return Result(summary, settings.out, {"meqtls": meqtls})


def _write(settings: Simulate, folder: Path) -> None:
    people = max(settings.samples, settings.sorted_donors)
    segments = lay_out(settings.variants, settings.cpgs, settings.variants_per_mb, people)
    last_segments = list({segment.chrom: segment for segment in segments}.values())
    pieces = folder.absolute() / "pieces"
    work = partial(_write_segment, settings, last_segments, pieces)
    # Pieces are joined as soon as their turn comes, so the disk holds little twice.
    finished, turn = set(), 0
    for number in run_tasks(work, segments, settings, "Simulating", WORKER_BYTES):
        finished.add(number)
        while turn in finished:
            _append(pieces / str(turn), folder, is_last=turn == len(segments) - 1)
            turn += 1
    pieces.rmdir()
    for name, content in sample_files(settings).items():
        (folder / name).write_bytes(content)
    if settings.extras:
        (folder / "gene_sets.gmt").write_bytes(gene_sets(settings.seed, folder / "genes.bed"))
    for path in sorted(folder.glob("*.vcf.gz")):
        tabix_index(str(path), preset="vcf")


def _write_segment(settings: Simulate, ends: list[Segment], pieces: Path, segment: Segment) -> int:
    """ends: the last segment of each chromosome, for the VCF headers."""
    drawn, folder = Drawn.of(settings, segment), pieces / str(segment.number)
    folder.mkdir(parents=True, exist_ok=True)
    extras = extra_parts(drawn) if settings.extras else ()
    for part in itertools.chain(cohort_parts(drawn, ends), extras):
        _write_part(part, folder / part.name, is_first=segment.number == 0)
    return segment.number


def _write_part(part: Part, path: Path, is_first: bool) -> None:
    # htslib reads the digit as a level; 4 compresses genotypes three times as fast as the default.
    mode: Any = "wb4"
    with BGZFile(str(path), mode, None) if path.suffix == ".gz" else path.open("wb") as file:
        if is_first:
            file.write(part.header)
        for text in part.body:
            file.write(text)


def _append(pieces: Path, folder: Path, is_last: bool) -> None:
    for piece in pieces.iterdir():
        if piece.suffix == ".gz" and not is_last:
            os.truncate(piece, piece.stat().st_size - len(BGZF_END))
        with piece.open("rb") as source, (folder / piece.name).open("ab") as target:
            shutil.copyfileobj(source, target, 2**20)
    shutil.rmtree(pieces)
