"""Refusing a scan that is not whole."""

from itertools import groupby

from hbiqtl.errors import InputError
from hbiqtl.scan.plan import assign_shards
from hbiqtl.store.run import UNTESTED, RunFolder


def require_complete(run: RunFolder) -> None:
    missing, n_shards = run.scanned.missing(), run.scan["shards"]
    if not missing and run.record("fit") is not None and (run.path / UNTESTED).exists():
        return
    owners = assign_shards(run.scan["chunk_costs"], n_shards)
    # With no chunk missing, the last job died before it wrote the totals; any shard will do.
    shards = array_ranges({owners[chunk] for chunk in missing} or {1})
    cure = (
        f"Run `fit --shard I/{n_shards}` again for the missing shards: --array={shards}"
        if n_shards > 1
        else "Run the same `fit` command again to resume."
    )
    raise InputError(
        f"{run.path}: the scan is incomplete ({run.n_chunks - len(missing):,} of "
        f"{run.n_chunks:,} chunks are done). {cure}"
    )


def require_calls(run: RunFolder) -> None:
    """Without them, a scan that is not whole is the first thing to mend."""
    if run.record("call") is None:
        require_complete(run)
        run.require("call")


def array_ranges(numbers: set[int]) -> str:
    """As `sbatch --array` takes them: 1-3,7."""
    runs = groupby(enumerate(sorted(numbers)), key=lambda item: item[1] - item[0])
    spans = [[number for _, number in run] for _, run in runs]
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
