"""The command line: each command parses its options and calls one library function."""

import functools
import gc
import logging
import os
import signal
import sys
from typing import Any

import click

from hbiqtl import __version__
from hbiqtl.cli.options import parameters
from hbiqtl.errors import InputError, exit_on_sigterm, suggestion
from hbiqtl.settings.common import Sharded
from hbiqtl.settings.scan import Fit
from hbiqtl.stages import COMMANDS


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}.{suggestion(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        settings = COMMANDS[cmd_name]
        description, example = settings.help()
        return click.Command(
            cmd_name,
            params=list(parameters(settings)),
            callback=functools.partial(_execute, cmd_name),
            help=description,
            epilog=f"\b\nExample:{example}",
        )


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n"
    "    hbiqtl fit --genotypes cohort.vcf.gz --methylation beta.tsv \\\n"
    "        --proportions cells.tsv --out run\n"
    "    hbiqtl call run",
)
@click.version_option(__version__, prog_name="hbiqtl")
def cli() -> None:
    """Find which genetic variants change DNA methylation, and in which cell types."""


def _execute(command: str, /, **values: Any) -> None:
    # `--help` has no use for these.
    from hbiqtl.parallel.resources import within_address_limit
    from hbiqtl.parallel.tasks import start_workers

    try:
        with within_address_limit():
            settings = COMMANDS[command](**values)
            is_narrow = isinstance(settings, Fit) and (settings.cpg or settings.region)
            if isinstance(settings, Sharded) and not is_narrow:
                start_workers(settings)  # They load their libraries while we load ours.
            from hbiqtl.pipeline import execute

            result = execute(command, settings, click.echo)
    except InputError as error:
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        sys.exit(128 + signal.SIGINT)
    except MemoryError:
        raise click.ClickException("Out of memory. Allow more, or use fewer --jobs.") from None
    if result.summary:
        click.echo(result.summary)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar swaps sys.stderr while it is drawn.
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        time = logging.Formatter().formatTime(record, "%Y-%m-%d %H:%M:%S")
        print(time, prefix + record.getMessage(), file=sys.stderr, flush=True)


def main() -> None:
    # Parallel work is by process, so BLAS threads would only fight over the same cores.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = "1"
    # Workers must not import a user's scripts from this folder, nor joblib comment on a kill.
    os.environ["PYTHONSAFEPATH"] = "1"
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    log = logging.getLogger("hbiqtl")
    log.addHandler(_Stderr())
    log.setLevel(logging.INFO)
    exit_on_sigterm()
    # Loading numba makes many objects and no garbage; at exit, collecting them is wasted too.
    gc.set_threshold(50_000)
    try:
        cli(prog_name="hbiqtl")
    finally:
        if pool := sys.modules.get("hbiqtl.parallel.pool"):
            pool.stop_pool()  # Without waiting for workers that are still starting.
        gc.freeze()
