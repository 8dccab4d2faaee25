"""Settings of `run`."""

from pathlib import Path

from hbiqtl.errors import InputError
from hbiqtl.settings.base import setting
from hbiqtl.settings.common import Overwriting, Resources, Sharded


class Run(Overwriting, Sharded, Resources):
    """Run every step that a TOML file describes, and skip those that are current.

    The file has a table for each command, such as [fit], whose keys are that command's options.
    Paths are relative to the file. Options given here take the place of the file's.

    Example:
        hbiqtl run study.toml
        hbiqtl run study.toml --only fit --shard 3/20
    """

    config: Path = setting(
        positional=True, reads=True, is_table=False, metavar="CONFIG.toml", help="The study."
    )
    only: tuple[str, ...] = setting(
        (), metavar="STEP", help="Run only this step; check and prepare use [fit]. Repeats."
    )
    first: str | None = setting(None, metavar="STEP", help="Leave out the steps before this one.")
    last: str | None = setting(None, metavar="STEP", help="Leave out the steps after this one.")
    dry_run: bool = setting(False, help="Check the file and list the steps, but run none.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.only and (self.first or self.last):
            raise InputError("Give --only, or --first and --last, but not both kinds.")

    def named(self) -> set[str]:
        return {name for name in (*self.only, self.first, self.last) if name}
