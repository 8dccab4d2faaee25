"""`hbiqtl priors`: sorted cells, or their summary statistics, made ready for `fit`."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from hbiqtl.errors import InputError
from hbiqtl.inputs.bisulfite import read_sheet
from hbiqtl.inputs.fields import first_repeat
from hbiqtl.inputs.genotypes import inspect_genotypes
from hbiqtl.inputs.limits import MAX_CELL_TYPES, require_within
from hbiqtl.priors import from_donors, from_summary
from hbiqtl.priors.folder import DATA, PriorsData, is_intact
from hbiqtl.result import Result, text_table
from hbiqtl.settings.priors import Priors
from hbiqtl.store.folder import Folder
from hbiqtl.store.origins import OlderResultKept, is_of_this_version

log = logging.getLogger(__name__)


def run(settings: Priors) -> Result:
    folder = Folder(settings.out)
    folder.require_folder()
    is_there = folder.is_current("priors", settings, any_version=True) and is_intact(folder)
    if settings.overwrite or not is_there:
        _build(settings, folder)
    elif not is_of_this_version(folder.require("priors")):
        # A scan may have come from them, in a folder that is not known here.
        raise OlderResultKept(settings.out, folder.require("priors"))
    else:
        log.info("%s is up to date", settings.out)
    notes = folder.require("priors")["notes"]
    return Result(_summary(settings, notes), settings.out, notes)


def _build(settings: Priors, folder: Folder) -> None:
    files, listed = None, []
    if settings.summary is None:
        if repeated := first_repeat(name.casefold() for name in settings.sorted):
            raise InputError(f"--sorted names {repeated!r} twice, in different letter case.")
        first = next(iter(settings.sorted.values()))
        require_within(first, len(settings.sorted), MAX_CELL_TYPES, "cell types", "Give fewer.")
        files = inspect_genotypes(settings.genotypes)
        listed = [file for file in files.files if file not in settings.genotypes]
        for path in settings.sorted.values():
            listed += read_sheet(path).files.values()
    settings.out.mkdir(mode=0o700, parents=True, exist_ok=True)
    with folder.stage("priors", settings, listed=listed) as draft:
        data = PriorsData(draft.path(DATA).absolute())
        data.path.mkdir(mode=0o700)
        with tempfile.TemporaryDirectory(dir=data.path) as scratch:
            if files is not None:
                draft.notes = from_donors.from_donors(settings, files, data, Path(scratch))
            elif settings.summary is not None:
                draft.notes = from_summary.build(settings, settings.summary, data, Path(scratch))
        draft.private = bool(draft.notes["donors"])
        draft.notes["adjust"] = settings.adjust
        draft.notes["sizes"] = data.sizes()


def _summary(settings: Priors, notes: dict[str, Any]) -> str:
    rows = [
        [name, len(own["donors"]) or "-", own["cpgs"], own["pairs_tested"], own["strong_pairs"]]
        for name, own in notes["types"].items()
    ]
    blocks = [text_table(["Cell type", "Donors", "CpGs", "Pairs tested", "Weight >= 0.5"], rows)]
    left_out = [
        (f"{name} CpGs, {reason.replace('_', ' ')}", count)
        for name, own in notes["types"].items()
        for reason, count in own.get("cpgs_skipped", {}).items()
    ]
    left_out += [
        (f"Variants, {reason}", count)
        for reason, count in notes.get("variants", {}).items()
        if reason != "tested"
    ]
    if left_out:
        blocks.append(text_table(["Left out", "Count"], left_out))
    return "\n\n".join([*blocks, f"Use them with `hbiqtl fit --priors {settings.out}`."])
