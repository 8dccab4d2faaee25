"""What `fit` does with a folder that already holds something."""

import errno
import shutil

import pandas as pd
import pytest

from hbiqtl.errors import InputError
from hbiqtl.scan.completion import array_ranges
from hbiqtl.stages import call
from hbiqtl.store.run import RunFolder
from hbiqtl.store.schemas import BULK
from tests.crashes import crash_states
from tests.support import hbiqtl, refusal


@pytest.fixture
def run(cohort, tmp_path):
    return shutil.copytree(cohort.whole, tmp_path / "run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_call_lists_missing_shards_and_any_number_of_shards_can_finish(cohort, tmp_path):
    run = tmp_path / "run"
    for shard in (1, 5):
        assert "Other shards still owe" in hbiqtl(
            *cohort.fit(run, "--shard", f"{shard}/7", "--jobs", 1)
        )
    assert refusal("call", run).endswith("--array=2-4,6-7\n")
    for shard in (2, 1):
        hbiqtl(*cohort.fit(run, "--shard", f"{shard}/2", "--jobs", 1))
    cohort.assert_same_tables(run)


def test_array_ranges():
    assert array_ranges({9, 1, 2, 3, 7, 10}) == "1-3,7,9-10"


def test_a_shard_with_no_chunk_succeeds(cohort, tmp_path):
    assert "Shard 999/1000 is done" in hbiqtl(*cohort.fit(tmp_path / "run", "--shard", "999/1000"))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (("--maf", 0.1), "--maf was 0.05 and is now 0.1"),
        (("--keep", 0.01), "--keep was not given and is now 0.01"),
    ],
)
def test_changed_settings_are_refused_by_name(cohort, run, option, message):
    before = contents(run)
    assert message in refusal(*cohort.fit(run, *option))
    assert contents(run) == before


def test_changed_inputs_are_refused_by_name_and_never_meet_a_stale_cache(cohort, tmp_path):
    data, run = shutil.copytree(cohort.data, tmp_path / "data"), tmp_path / "run"
    matrix = data / "methylation.tsv"
    header, *rows = matrix.read_text().splitlines(keepends=True)
    # Two samples' names change places, so the size stays; the time is put back too.
    *others, one, two = header.split()
    matrix.write_text("\t".join([*others, two, one]) + "\n" + "".join(rows))
    shutil.copystat(cohort.data / matrix.name, matrix)
    hbiqtl(*cohort.fit(run, "--jobs", 1, data=data))
    shutil.copy2(cohort.data / matrix.name, matrix)
    message = refusal(*cohort.fit(run, "--covariates", data / "covariates.tsv", data=data))
    assert f"--covariates was not given; --methylation ({matrix}) differs" in message
    hbiqtl(*cohort.fit(run, "--overwrite", "--jobs", 1, data=data))
    cohort.assert_same_tables(run, with_calls=False)


def test_overwrite_removes_our_files_and_no_others(cohort, run):
    theirs = [run / name for name in ("notes.txt", "pairs/part-1.parquet", "stages/mine.json")]
    for path in theirs:
        path.write_text("{}")
    hbiqtl(*cohort.fit(run, "--window", 1000, "--overwrite", "--jobs", 1))
    assert all(path.read_text() == "{}" for path in theirs)
    assert not list(run.glob("*.parquet"))
    assert RunFolder(run).identities().keys() == {"fit"}
    assert sorted(run.glob("variants/*")) == RunFolder(run).parts("variants")


def test_no_kill_of_an_overwrite_lets_calls_outlive_their_scan(cohort, tmp_path):
    cpg = pd.read_parquet(cohort.whole / "meqtls.parquet")["cpg_id"][0]
    run, few = tmp_path / "run", ("--cpg", cpg, "--jobs", 1)
    hbiqtl(*cohort.fit(run, *few))
    hbiqtl("call", run)
    old = RunFolder(run).scan["id"]
    with crash_states(run, tmp_path / "states") as states:
        hbiqtl(*cohort.fit(run, *few, "--window", 1000, "--overwrite"))
    assert len(states) > 20
    for state in map(RunFolder, states):
        if state.record("fit") or state.record("call") or list(state.path.glob("*.parquet")):
            assert not state.scanned.missing()
        if list(state.path.glob("*.parquet")):
            assert state.scan["id"] == old


def test_calls_do_not_outlive_a_scan_that_was_deleted_by_hand(cohort, run):
    (run / "run.json").unlink()
    for name in ("pairs", "evidence", "variants", "cpg_stats", "qc", "chunks"):
        shutil.rmtree(run / name)
    assert "results of `call`" in refusal(*cohort.fit(run, "--window", 1000, "--jobs", 1))
    hbiqtl(*cohort.fit(run, "--window", 1000, "--overwrite", "--jobs", 1))
    assert not list(run.glob("*.parquet"))
    assert RunFolder(run).require("fit")["notes"]["counts"] == RunFolder(run).scan["counts"]


def test_a_job_of_a_replaced_scan_publishes_nothing(cohort, run):
    stale = RunFolder(run)
    assert stale.scan
    hbiqtl(*cohort.fit(run, "--window", 1000, "--overwrite", "--jobs", 1))
    before = contents(run)
    with (
        pytest.raises(InputError, match="replaced"),
        stale.scanned.writing(0, {"pairs": BULK}, "job"),
    ):
        pass
    assert contents(run) == before


def test_lost_and_cut_parts_are_scanned_again(cohort, run):
    RunFolder(run).part("pairs", 1).unlink()
    RunFolder(run).part("variants", 2).write_bytes(b"PAR1")
    (run / "chunks/part-000003.json").write_text("")
    assert RunFolder(run).scanned.missing() == [1, 2, 3]
    assert "Run the same `fit` command again" in refusal("call", run)
    hbiqtl(*cohort.fit(run, "--jobs", 1))
    cohort.assert_same_tables(run)


def test_a_half_done_run_moves_with_its_inputs_and_needs_no_cache(cohort, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new [1] place"
    shutil.copytree(cohort.data, old / "data")
    hbiqtl(*cohort.fit(old / "run", "--shard", "1/2", "--jobs", 1, data=old / "data"))
    shutil.rmtree(old / "run.cache")
    old.rename(new)
    hbiqtl(*cohort.fit(new / "run", "--jobs", 1, data=new / "data"))
    cohort.assert_same_tables((new / "run").rename(tmp_path / "elsewhere"))


@pytest.mark.parametrize("name", ["run", "run/pairs/mine.txt", "run/qc", "run/run.json"])
def test_the_users_files_are_in_no_danger(cohort, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("[1]")
    assert str(tmp_path / "run") in refusal(*cohort.fit(tmp_path / "run", "--overwrite"))
    assert contents(tmp_path) == {tmp_path / name: b"[1]"}


def test_too_little_memory_is_refused_before_a_scan_is_replaced(cohort, run):
    before = contents(run)
    message = refusal(*cohort.fit(run, "--memory", "50M", "--maf", 0.1, "--overwrite"))
    assert "but --memory is 50 MB" in message
    assert contents(run) == before


def test_shards_of_call_give_the_same_tables(cohort, tmp_path):
    run = tmp_path / "run"
    hbiqtl(*cohort.fit(run, "--jobs", 1))
    for shard in (3, 1):
        assert "still owe" in hbiqtl("call", run, "--shard", f"{shard}/3", "--jobs", 1)
        assert not list(run.glob("*.parquet"))
    for shard in (2, 1):
        assert "have a meQTL" in hbiqtl("call", run, "--shard", f"{shard}/3", "--jobs", 1)
    assert not list(run.glob("stages/.call.chunks*"))
    for name in ("cpgs.parquet", "meqtls.parquet"):
        ours, whole = (pd.read_parquet(folder / name) for folder in (run, cohort.whole))
        pd.testing.assert_frame_equal(ours, whole, check_exact=True)


def test_a_killed_call_resumes_without_repeating_a_chunk(cohort, tmp_path, monkeypatch):
    run, called = tmp_path / "run", []
    hbiqtl(*cohort.fit(run, "--jobs", 1))
    with crash_states(run, tmp_path / "states") as states:
        hbiqtl("call", run, "--jobs", 1)
    call_chunk = call.call_chunk
    monkeypatch.setattr(call, "call_chunk", lambda *task: called.append(1) or call_chunk(*task))
    for state in [*states[:: len(states) // 5], states[-1]]:
        done = len(list(state.glob("stages/.call.chunks*/chunks/part-*.json")))
        finished = RunFolder(state).record("call") is not None
        called.clear()
        cohort.assert_same_tables(state)
        assert finished or len(called) == RunFolder(state).n_chunks - done


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_join_that_fails_stops_the_workers_and_keeps_their_chunks(
    cohort, tmp_path, monkeypatch, jobs
):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = tmp_path / "run"
    hbiqtl(*cohort.fit(run, "--jobs", 1))
    with monkeypatch.context() as patch:
        patch.setattr("hbiqtl.store.chunks.columns_of", full_disk)
        assert f"{run}: No space left" in refusal("call", run, "--jobs", jobs)
    done = len(list(run.glob("stages/.call.chunks*/chunks/part-*.json")))
    assert done == 1 if jobs == 1 else done >= 1
    assert not list(run.rglob(".partial-*")) and not RunFolder(run).record("call")
    cohort.assert_same_tables(run)
