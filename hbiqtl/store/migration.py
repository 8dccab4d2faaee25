"""Folders of earlier format versions, read as today's. Nothing on disk is changed."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hbiqtl.genome.contigs import HUMAN_AUTOSOMES
from hbiqtl.settings.downstream import study_name
from hbiqtl.store.atomic import read_json
from hbiqtl.store.schemas import effects

FORMAT_1_SETTINGS: dict[str, Any] = {
    "keep_flagged": True,
    "x_dosages": "as-written",
    "quantitative": ["*"],
}
"""Settings of `fit` that format 1 lacks, at the values that read its inputs as it did."""
NOTHING_ADDED = {"genotype_pcs": "0", "hidden_factors": "0"}


def upgrade_scan(scan: dict[str, Any]) -> dict[str, Any]:
    """run.json. Format 1 has no `chunks`; `RunFolder.chunks` finds them from its tables."""
    if scan["format_version"] > 1:
        return scan
    genotypes = [
        one for one in scan["inputs"]["genotypes"] if not one["path"].endswith((".tbi", ".csi"))
    ]
    covariates = {"covariates": list(filter(None, [scan["settings"]["covariates"]]))}
    return scan | {
        # --scale auto had another rule, so its outcome stands in for it.
        "settings": FORMAT_1_SETTINGS
        | NOTHING_ADDED
        | scan["settings"]
        | covariates
        | {"scale": scan["scale"]},
        "result_settings": NOTHING_ADDED | scan["result_settings"],
        "estimated": {},
        "inputs": scan["inputs"] | {"genotypes": genotypes},
        "autosomes": HUMAN_AUTOSOMES,
    }


def upgrade_record(stage: str, record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held one command's traits, annotations or study, so had no entry for each."""
    if record["format_version"] > 1 or stage not in ("coloc", "enrich", "replicate"):
        return record
    notes, inputs, chosen = record["notes"], record["inputs"], record["result_settings"]
    if stage == "coloc":
        files = {one["path"]: one for group in inputs.values() for one in group}
        traits = [
            trait | {"kind": "trait", "inputs": [files[path] for path in trait["files"]]}
            for trait in notes["traits"]
        ]
        return record | {"notes": notes | {"traits": traits}}
    if stage == "replicate":
        name = study_name(Path(inputs["against"][0]["path"]))
        study = notes | chosen | {"kind": "study", "name": name, "inputs": inputs["against"]}
        return record | {"notes": {"studies": [study | {"matched_by": notes["match"]}]}}
    named = zip(chosen["annotation"], inputs.get("annotation", []), strict=True)
    own = {("annotation", name): [file] for name, file in named}
    for file in inputs.get("gene_sets", []):
        own.setdefault(("gene_set", Path(file["path"]).name), [*inputs["genes"]]).append(file)
    entries = [
        {"kind": kind, "name": name, "inputs": given + inputs.get("positions", [])}
        for (kind, name), given in own.items()
    ]
    return record | {"notes": notes | {"files": entries}}


def upgrade_table(path: Path, table: pa.Table) -> pa.Table:
    """Rows of a format-1 table, with the columns that it lacks. Its doubles stay doubles."""
    name = path.parent.name if path.stem.startswith(("part-", "untested")) else path.stem
    names, added = set(table.column_names), {}
    if {"cpg_id", "chrom", "pos", "distance"} <= names:
        added["cpg_chrom"] = table["chrom"]
        added["cpg_pos"] = pc.subtract(table["pos"], table["distance"])
    if name in ("cpgs", "cpg_stats") and "n_variants" in names:
        added["n_tests"] = table["n_variants"].cast(pa.float64())
    if name == "meqtls":
        types = [one.removeprefix("lfsr_") for one in names if one.startswith("lfsr_")]
        added |= {column: pa.nulls(len(table), kind) for column, kind in effects(sorted(types))}
    if name == "cpgs" and "n_variants" in names:
        added |= dict.fromkeys(("gene", "island_relation"), pa.nulls(len(table), pa.string()))
    if name == "cpgs" and "n_variants" in names:
        added["in_reference"] = pa.nulls(len(table), pa.bool_())
    if name in ("replication", "replication_pairs"):
        record = upgrade_record("replicate", read_json(path.parent / "stages" / "replicate.json"))
        study = pa.repeat(record["notes"]["studies"][0]["name"], len(table))
        table = table.add_column(0, "study", study)
    for column, values in added.items():
        if column not in names:
            table = table.append_column(column, values)
    return table
