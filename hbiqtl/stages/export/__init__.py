"""`hbiqtl export`: results in other tools' layouts."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pysam

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.result import Result
from hbiqtl.scan.calls import CalledPairs
from hbiqtl.scan.completion import require_complete
from hbiqtl.scan.run import OpenRun
from hbiqtl.settings.downstream import FINEMAP_TABLES, MAX_DIGITS, Export
from hbiqtl.stages.export.design import design_table
from hbiqtl.stages.export.layouts import hbi_layout
from hbiqtl.stages.export.locus import locus_tables
from hbiqtl.stages.export.output import encoded, ending
from hbiqtl.stages.export.pairs import DENSE_HEADER_MARK, write_pairs
from hbiqtl.stages.export.selection import category_of, one_cpg, selected
from hbiqtl.store import markers
from hbiqtl.store.atomic import atomic_path
from hbiqtl.store.downstream import dense
from hbiqtl.store.outputs import require_free
from hbiqtl.store.run import RunFolder
from hbiqtl.store.tables import read_parquet, row_groups
from hbiqtl.store.tsv import body_lines, header_line, rounded

MAX_TBI_POSITION = 2**29
DIGITS = 4


def run(settings: Export) -> Result:
    folder, out = RunFolder(settings.run), settings.out
    if settings.format != "tsv" or folder.record(markers.STAGE) is None:
        require_complete(folder)
    _require_free(out, settings)
    if settings.format == "tsv":
        name = (settings.table or _main_table(folder)).removesuffix(".parquet")
        digits = settings.digits or (DIGITS if name in FINEMAP_TABLES else MAX_DIGITS)
        parts = (rounded(rows, digits) for rows in _stored(folder, name, settings))
        return _wrote(_write(settings, parts), out, f", from {name}.parquet" * (not settings.table))
    if settings.format == "hbi" and not settings.is_selective():
        kept = (rows for path in folder.parts("pairs") for rows in row_groups(path))
        return _wrote(_write(settings, (hbi_layout(rows, folder.cell_types) for rows in kept)), out)
    run = OpenRun.of(settings.run, settings)
    rows = (
        _smr_rows(run, settings)
        if settings.format == "smr"
        else selected(settings, run.dataset.planned, run.folder.autosomes)
    )
    if settings.format == "design":
        table, variant = design_table(one_cpg(run, settings, rows), settings)
        count = _write(settings, [table], private=True)
        return _wrote(count, out, f", for {settings.cpg[0]} and {variant}. Only you can read it.")
    if settings.format == "locus":
        blocks = locus_tables(one_cpg(run, settings, rows), settings)
        # A cohort's own LD, in full, says much about its members' genotypes.
        return _wrote(_write(settings, blocks, private=True), out, ". Only you can read it.")
    if settings.format == "dense":
        return _write_indexed(run, settings, rows)
    with atomic_path(out, replace=settings.overwrite) as partial:
        return _wrote(write_pairs(run, settings, rows, partial), out)


def _require_free(path: Path, settings: Export) -> None:
    read = [settings.cpg_file] if settings.cpg_file else []
    require_free(path, RunFolder(settings.run), settings.moved, settings.overwrite, read)


def _wrote(count: int, out: Path, more: str = "") -> Result:
    return Result(f"Wrote {count:,} rows to {out}{more}", out, {"rows": count})


def _write(settings: Export, tables: Iterable[pa.Table], private: bool = False) -> int:
    out, count = settings.out, 0
    with atomic_path(out, private, settings.overwrite) as partial, partial.open("wb") as file:
        for number, table in enumerate(tables):
            header = b"" if number else header_line(table.column_names)
            file.write(encoded(header + body_lines(table), out))
            count += len(table)
        file.write(ending(out))
    return count


def _main_table(folder: RunFolder) -> str:
    if folder.stored_scan() is None:
        return "markers"
    folder.require("call")
    return "signals" if folder.record("finemap") else "meqtls"


def _stored(folder: RunFolder, name: str, settings: Export) -> Iterator[pa.Table]:
    is_run = folder.stored_scan() is not None
    tables = {path.stem: [path] for path in sorted(folder.path.glob("[!.]*.parquet"))}
    if is_run:
        tables |= {name: folder.parts(name) for name in ("pairs", "variants")}
    if name not in tables:
        raise InputError(
            f"{folder.path}: has no table {shown(name)}; it has {examples([*tables], 30)}."
        )
    parts = (rows for path in tables[name] for rows in row_groups(path))
    if not settings.is_selective():
        return parts
    if "cpg_id" not in pq.read_schema(tables[name][0]).names:
        raise InputError(f"The table {shown(name)} has no CpGs to choose among.")
    cpgs = _all_cpgs(folder, is_run)
    autosomes = folder.autosomes if is_run else None
    ids = cpgs["cpg_id"].take(selected(settings, cpgs, autosomes)).combine_chunks()
    return (rows.filter(pc.is_in(rows["cpg_id"], ids)) for rows in parts)


def _all_cpgs(folder: RunFolder, is_run: bool) -> pa.Table:
    if not is_run:
        return read_parquet(folder.path / "cpgs.parquet", ["cpg_id", "chrom", "pos"])
    parts = folder.path.glob("cpg_stats/[!.]*.parquet")
    cpgs = pa.concat_tables(read_parquet(path, ["cpg_id", "chrom", "cpg_pos"]) for path in parts)
    return cpgs.rename_columns({"cpg_pos": "pos"})


def _smr_rows(run: OpenRun, settings: Export) -> np.ndarray:
    """The CpGs chosen, or else those with a meQTL in the cell type."""
    category = category_of(settings, run.folder.cell_types)
    if settings.is_selective():
        return selected(settings, run.dataset.planned, run.folder.autosomes)
    parts = CalledPairs(run.folder, "calibrated").stream()
    ids = [p["cpg_id"].filter(pc.equal(p["category"], category)).unique() for p in parts]
    return np.flatnonzero(pc.is_in(run.dataset.planned["cpg_id"], pa.concat_arrays(ids)))


def _write_indexed(run: OpenRun, settings: Export, rows: np.ndarray) -> Result:
    csi = pc.max(run.variants.table["pos"], min_count=0).as_py() or 0
    index = Path(f"{settings.out}.{'csi' if csi >= MAX_TBI_POSITION else 'tbi'}")
    _require_free(index, settings)
    chrom, pos = map(dense(run.folder.cell_types).names.index, ("chrom", "pos"))
    with (
        atomic_path(index) as partial_index,
        atomic_path(settings.out, replace=settings.overwrite) as partial,
    ):
        count = write_pairs(run, settings, rows, partial)
        try:
            pysam.tabix_index(
                str(partial),
                seq_col=chrom,
                start_col=pos,
                end_col=pos,
                meta_char=DENSE_HEADER_MARK,
                index=str(partial_index),
                csi=index.suffix == ".csi",
            )
        except OSError:
            raise InputError(f"{index}: could not be written. Is the disk full?") from None
    return _wrote(count, settings.out, ", and its index")
