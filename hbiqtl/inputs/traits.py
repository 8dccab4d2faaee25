"""The traits of a colocalization, from its options and its sheet."""

import dataclasses
from pathlib import Path

from hbiqtl.errors import InputError, examples, shown
from hbiqtl.inputs.fields import is_missing
from hbiqtl.inputs.gwas import Trait
from hbiqtl.inputs.gwas_files import ROLES
from hbiqtl.inputs.tables import read_table
from hbiqtl.settings.downstream import Coloc

_BINARY = dict.fromkeys(("yes", "y", "true", "t", "1", "binary"), True)
_BINARY |= dict.fromkeys(("no", "n", "false", "f", "0", "quantitative", ""), False)


def read_traits(settings: Coloc) -> list[Trait]:
    """Every trait, with its headers checked. Options win over the sheet."""
    traits = {
        name: Trait(name, (path,), match=settings.match) for name, path in settings.gwas.items()
    }
    if settings.gwas_sheet:
        for trait in _read_sheet(settings.gwas_sheet, settings.match):
            if traits.setdefault(trait.name, trait) is not trait:
                raise InputError(f"{settings.gwas_sheet}: {shown(trait.name)} is also a --gwas.")
    columns = [(*key.rpartition(":")[::2], name) for key, name in settings.gwas_column.items()]
    for option, names in (
        ("--binary", settings.binary),
        ("--prior-sd", settings.prior_sd),
        ("--gwas-column", [owner for owner, _, _ in columns if owner]),
    ):
        for name in set(names) - set(traits):
            raise InputError(
                f"{option} names {shown(name)}; the traits are {examples([*traits], 20)}."
            )
    return [
        dataclasses.replace(
            trait,
            columns={role: column for owner, role, column in columns if not owner}
            | trait.columns
            | {role: column for owner, role, column in columns if owner == name},
            binary=trait.binary or name in settings.binary,
            prior_sd=settings.prior_sd.get(name, trait.prior_sd),
        ).settled()
        for name, trait in traits.items()
    ]


def _read_sheet(path: Path, default_match: str) -> list[Trait]:
    """A trait may have several rows, one a file. Paths start from the sheet's folder."""
    sheet = read_table(path)
    if not sheet.rows:
        raise InputError(f"{path}: lists no traits.")

    def optional(name: str) -> list[str]:
        cells = [""] * len(sheet.rows) if sheet.find(name) is None else sheet.text(name)
        return ["" if is_missing(cell) else cell for cell in cells]

    names, files = sheet.text("trait", "name"), sheet.text("file", "path", "gwas")
    binary, match = ([cell.lower() for cell in optional(name)] for name in ("binary", "match"))
    given_sd, roles = optional("prior_sd"), {role: optional(role) for role in ROLES}
    prior_sd = sheet.numbers("prior_sd").tolist() if any(given_sd) else []
    traits: dict[str, Trait] = {}
    for row, name in enumerate(names):
        where, file = f"{path}, row {row + 1}", path.parent / files[row]
        if not name or not file.is_file():
            raise InputError(f"{where}: needs a trait's name and a file that exists ({file}).")
        if binary[row] not in _BINARY:
            raise InputError(f"{where}: binary is {shown(binary[row])}; write yes or no.")
        if match[row] not in ("", "position", "id"):
            raise InputError(f"{where}: match is {shown(match[row])}; write position or id.")
        if given_sd[row] and not 1e-12 <= prior_sd[row] <= 1e12:
            raise InputError(f"{where}: prior_sd is {given_sd[row]}; it must be positive.")
        trait = Trait(
            name,
            traits[name].files if name in traits else (),
            {role: cells[row] for role, cells in roles.items() if cells[row]},
            match[row] or default_match,
            _BINARY[binary[row]],
            prior_sd[row] if given_sd[row] else None,
        )
        if traits.get(name, trait) != trait:
            raise InputError(f"{where}: gives {shown(name)} other settings than its earlier row.")
        traits[name] = dataclasses.replace(trait, files=(*trait.files, file))
    return list(traits.values())
