"""Where a single file that the user names may be written."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hbiqtl.errors import InputError
from hbiqtl.store.run import TABLES, RunFolder, relocate


def require_free(
    path: Path,
    folder: RunFolder,
    moved: Mapping[str, Path],
    overwrite: bool,
    read: Iterable[Path] = (),
) -> None:
    """Refuse a name that is taken, and whatever `overwrite` says, one that results depend on.

    read: inputs of this command that the folder has no record of.
    """
    # The new file is renamed into place, which would replace the link or the device itself.
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise InputError(f"{path}: is a folder, a link or a device. Choose another --out.")
    for kept in (*read, *_depended_on(folder, dict(moved))):
        same = path.exists() and kept.exists() and kept.samefile(path)
        if same or path.resolve().is_relative_to(kept.resolve()):
            raise InputError(f"{path}: is among the inputs or the results. Choose another --out.")
    if path.exists() and not overwrite:
        raise InputError(f"{path}: exists. Choose another --out, or give --overwrite.")


def _depended_on(folder: RunFolder, moved: dict[str, Path]) -> Iterator[Path]:
    """Files, and folders that count with all that they hold."""
    yield from _stored(folder)
    scan = folder.stored_scan()
    origin = Path(scan["path"]) if scan else folder.path
    for record in [*map(folder.require, folder.identities()), *([scan] if scan else [])]:
        for one in (Path(one["path"]) for group in record["inputs"].values() for one in group):
            for path in (one, relocate(one, moved, origin, folder.path)):
                yield from _stored(RunFolder(path)) if path.is_dir() else [path]


def _stored(folder: RunFolder) -> list[Path]:
    """What hbiqtl keeps in a folder. The rest of it is the user's."""
    names = ["run.json", "chunks", "qc", *TABLES] if folder.stored_scan() else []
    names += [name for stage in folder.identities() for name in folder.require(stage)["files"]]
    return [folder.path / name for name in ("stages", *names)]
