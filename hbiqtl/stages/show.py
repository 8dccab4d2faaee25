"""`hbiqtl show`: a few signals, on screen."""

from collections.abc import Iterator
from itertools import groupby

from hbiqtl.models.attribution import CALL_LFSR
from hbiqtl.result import Result, log_p_text, printable, text_table
from hbiqtl.scan.completion import require_calls
from hbiqtl.scan.search import Finder, Row
from hbiqtl.settings.report import Show
from hbiqtl.store.run import RunFolder

MAX_ALLELE = 6


def run(settings: Show) -> Result:
    folder = RunFolder(settings.run)
    require_calls(folder)
    finder = Finder(folder, settings)
    rows, total = finder.strongest(settings.top)
    lines = [*_table(finder, rows), "", *_footer(folder, len(rows), total)] if rows else []
    text = "\n".join(map(printable, lines or [_why_none(finder)]))
    return Result(text, notes={"signals": total, "shown": len(rows)})


def _table(finder: Finder, rows: list[Row]) -> Iterator[str]:
    types, traits = finder.run.cell_types, finder.colocalized(rows)
    is_as_is = finder.run.scan["scale"] == "as-is"
    header = ["  # Variant", "REF/ALT", "PIP", "Set", "p", "Bulk", *(f"{name} " for name in types)]
    heading, *lines = text_table(header, (_cells(row, types, is_as_is) for row in rows)).split("\n")
    width = max(map(len, [heading, *lines]))
    yield f"{heading:{width}}  Verdict"
    for _, group in groupby(zip(rows, lines, strict=True), lambda pair: pair[0]["cpg_id"]):
        own = list(group)
        cpg = own[0][0]
        genes = f"  {cpg['gene'].replace(';', ', ')}" if cpg["gene"] else ""
        yield f"{cpg['cpg_id']}  {cpg['cpg_chrom']}:{cpg['cpg_pos']}{genes}"
        for row, line in own:
            yield f"{line:{width}}  {_verdict(row)}"
            yield from (f"      {remark}" for remark in _remarks(row, finder.members, traits))


def _cells(row: Row, types: list[str], is_as_is: bool) -> list[str]:
    prefix, form = ("beta", "+.3g") if is_as_is else ("points", "+z.1f")
    bulk, *effects = (
        "NA" if (value := row[f"{prefix}_{name}"]) is None else f"{value:{form}}"
        for name in ("bulk", *types)
    )
    lfsr = (row[f"lfsr_{name}"] for name in types)
    marks = ("*" if one is not None and one < CALL_LFSR else " " for one in lfsr)
    alleles = (a if len(a) <= MAX_ALLELE else f"{len(a)}bp" for a in (row["ref"], row["alt"]))
    return [
        f"{row['signal']:3} {printable(row['variant_id'])}",
        "/".join(alleles),
        f"{row['pip']:.2f}",
        row["credible_size"],
        log_p_text(row["neg_log10_p"]),
        bulk,
        *map(str.__add__, effects, marks),
    ]


def _verdict(row: Row) -> str:
    return f"confined to {row['confined_to']}" if row["confined_to"] else row["verdict"]


def _remarks(row: Row, members: list[Row], traits: list[Row]) -> Iterator[str]:
    def own(others: list[Row]) -> list[Row]:
        return [one for one in others if all(one[key] == row[key] for key in ("cpg_id", "signal"))]

    for member in own(members):
        if member["variant_id"] != row["variant_id"]:
            yield f"{member['variant_id']} is in its set, with PIP {member['pip']:.2g}"
    if row["under_probe"]:
        yield "under the probe: the variant may alter the assay, not methylation"
    if row["in_reference"]:
        yield "in the reference panel: this CpG helped to estimate the proportions"
    if row["outside_saturated"]:
        yield "saturated: the other types are too near 0 or 100% to show an effect"
    if named := [f"{one['trait']} (PPFC {one['ppfc']:.2f})" for one in own(traits)]:
        yield f"colocalizes with {', '.join(named)}"


def _footer(folder: RunFolder, shown: int, total: int) -> Iterator[str]:
    unit = "phenotype units" if folder.scan["scale"] == "as-is" else "points of methylation"
    yield f"Effects are in {unit} per ALT allele; * marks lfsr < {CALL_LFSR}."
    yield "Set is the number of variants in the 95% credible set."
    if shown < total:
        yield f"These are the strongest {shown:,} of {total:,} signals; --top shows more."


def _why_none(finder: Finder) -> str:
    if finder.search.variant and not finder.members:
        return "No credible set holds such a variant."
    cpgs = finder.cpgs()
    if not len(cpgs):
        return "No CpG of this run matches."
    if finder.search.variant:
        return "That variant is only in the credible sets of other CpGs."
    if len(cpgs) > 1:
        return f"{len(cpgs):,} CpGs match, and none has a signal."
    name, status, q_value = cpgs.to_pylist()[0].values()
    if status != "tested":
        return f"{name} was not tested ({status.replace('_', ' ')})."
    return f"{name} has no signal (q = {q_value:.2g})."
