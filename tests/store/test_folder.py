import errno
import json
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from hbiqtl.errors import InputError
from hbiqtl.settings.base import setting
from hbiqtl.settings.common import Overwriting
from hbiqtl.store import cache as cache_module
from hbiqtl.store.atomic import atomic_path
from hbiqtl.store.cache import Cache
from hbiqtl.store.fingerprints import fingerprint
from hbiqtl.store.folder import Folder
from tests.crashes import crash_states


class Toy(Overwriting):
    level: int = setting(1, help="")
    source: Path | None = setting(None, reads=True, help="")
    jobs: int = setting(1, affects_results=False, help="")


def write(folder, stage, settings=None, overwrite=True, **more):
    settings = replace(settings or Toy(), overwrite=overwrite)
    with folder.stage(stage, settings, **more) as draft:
        for name in ("a", "b"):
            draft.path(f"{stage}.{name}").write_text(str(settings.level))


def files(folder):
    return {path.name: path.read_text() for path in folder.path.glob("[!.]*.?")}


@pytest.fixture
def chain(tmp_path):
    folder = Folder(tmp_path / "out")
    write(folder, "one")
    write(folder, "two", after=["one"])
    write(folder, "three", after=["two"])
    return folder


def test_dependents_go_only_when_their_source_changes(chain):
    write(chain, "one", Toy(jobs=2))
    assert chain.identities().keys() == {"one", "two", "three"}
    write(chain, "one", Toy(level=2))
    assert files(chain) == {"one.a": "2", "one.b": "2"}


def test_a_refusal_comes_before_the_work_and_names_what_differs_and_what_would_go(chain):
    before, words = files(chain), "--level was 1 and is now 2.*`three`, `two` too"
    with pytest.raises(InputError, match=words), chain.stage("one", Toy(level=2)):
        pytest.fail("The work began.")
    write(chain, "one", overwrite=False)
    assert files(chain) == before
    write(chain, "report", after=["one"])
    write(chain, "report", Toy(level=2), overwrite=False, after=["one"])
    assert chain.dependents("one") == ["three", "two"]


def test_the_rule_is_checked_again_when_publishing(tmp_path):
    folder = Folder(tmp_path)
    with pytest.raises(InputError, match="--overwrite"), folder.stage("one", Toy(level=2)):
        # As from another node, where locks hold within a node only.
        write(Folder(tmp_path / "other"), "one")
        shutil.copytree(tmp_path / "other", tmp_path, dirs_exist_ok=True)
    with pytest.raises(InputError, match="exists"), atomic_path(tmp_path / "x.y", replace=False):
        (tmp_path / "x.y").write_text("mine")
    assert files(folder) == {"one.a": "1", "one.b": "1", "x.y": "mine"}


def test_a_source_counts_from_when_it_was_first_read(chain):
    job = Folder(chain.path)
    job.require("one")
    write(chain, "one", Toy(level=2))
    with pytest.raises(InputError, match="`one` changed"):
        write(job, "two", after=["one"])


def test_a_write_that_extends_keeps_dependents_and_every_write_stays_current(chain):
    first = chain.require("one")["id"]
    write(chain, "one", Toy(level=2), extends=True)
    both = chain.identities()
    assert both.keys() == {"one", "two", "three"} and both["one"] != first
    write(chain, "one", extends=True)
    assert chain.identities() == both
    assert [chain.is_current("one", Toy(level=n)) for n in (1, 2, 3)] == [True, True, False]


def test_a_private_file_is_never_open_to_others(tmp_path):
    with atomic_path(tmp_path / "people.tsv", private=True) as partial:
        assert partial.stat().st_mode & 0o777 == 0o600
        partial.write_text("D01")
    assert (tmp_path / "people.tsv").stat().st_mode & 0o777 == 0o600


def test_after_any_kill_records_tell_the_truth_and_a_rerun_tidies_up(chain, tmp_path):
    with crash_states(chain.path, tmp_path / "states") as states:
        write(chain, "one", Toy(level=2))
        write(chain, "two", Toy(level=2), after=["one"])
    assert len(states) > 20
    for folder in map(Folder, states):
        for stage in folder.identities():
            record = folder.require(stage)
            level = str(record["settings"]["level"])
            assert [files(folder)[name] for name in record["files"]] == [level, level]
            assert record["after"].items() <= folder.identities().items()
        write(folder, "one", Toy(level=3))
        assert files(folder) == {"one.a": "3", "one.b": "3"}
        write(folder, "two", after=["one"])
        assert not list(folder.path.rglob(".partial*"))


def test_a_failed_stage_changes_nothing_and_a_full_disk_names_the_folder(chain):
    before = files(chain)
    with pytest.raises(OSError) as caught, chain.stage("one", Toy(overwrite=True)) as draft:
        draft.path("one.a").write_text("2")
        raise OSError(errno.ENOSPC, "")
    assert caught.value.filename == str(chain.path)
    assert files(chain) == before and not list(chain.path.glob(".partial*"))


def test_a_write_that_fails_without_a_cause_is_given_one(tmp_path):
    # A limit on the size of files stands in for a full disk.
    script = (
        "import resource\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))\n"
        "from hbiqtl.store.atomic import atomic_path, Path\n"
        "with atomic_path(Path('x.gz')): raise OSError('BGZFile write failed')"
    )
    done = subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path, capture_output=True)
    assert b"File too large: 'x.gz'" in done.stderr and not list(tmp_path.iterdir())


def test_a_stage_whose_source_changed_meanwhile_is_not_published(chain):
    with pytest.raises(InputError, match="`one` changed while `two` ran"):  # noqa: SIM117
        with chain.stage("two", Toy(), after=["one"]):
            write(chain, "one", Toy(level=2))
    assert chain.identities().keys() == {"one"}


def test_neither_the_users_files_nor_inputs_are_replaced(chain):
    (chain.path / "four.b").write_text("mine")
    before = files(chain)
    with pytest.raises(InputError, match=r"four\.b: exists"):
        write(chain, "four")
    with pytest.raises(InputError, match=r"one\.a: is an input"):
        write(chain, "one", Toy(level=2, source=chain.path / "one.a"))
    assert files(chain) == before


def test_a_newer_format_is_refused(chain):
    (chain.path / "stages/one.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        chain.record("one")


def test_being_current_follows_content_even_in_a_copy(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    (old / "data").mkdir(parents=True)
    for name in ("sheet", "data/listed"):
        (old / name).write_text("x")
    write(Folder(old / "out"), "one", Toy(source=old / "sheet"), listed=[old / "data/listed"])
    shutil.copytree(old, new)
    copy, settings = Folder(new / "out"), Toy(source=new / "sheet", jobs=5)
    assert copy.is_current("one", settings)
    assert not copy.is_current("one", Toy(source=new / "sheet", level=2))
    for name in ("sheet", "data/listed"):
        (new / name).write_text("y")
        assert not copy.is_current("one", settings)
        (new / name).write_text("x")
    (old / "data/listed").write_text("edited in the original")
    write(copy, "one", settings, overwrite=False, listed=[new / "data/listed"])
    shutil.rmtree(old)
    assert copy.is_current("one", settings)
    (copy.path / "one.b").unlink()
    assert not copy.is_current("one", settings)


def test_a_folders_fingerprint_follows_its_results_not_its_resources(chain):
    before = fingerprint(chain.path)["digest"]
    write(chain, "one", Toy(jobs=9))
    assert fingerprint(chain.path)["digest"] == before
    write(chain, "three", Toy(level=2), after=["two"])
    assert fingerprint(chain.path)["digest"] != before


def test_an_atomic_file_may_have_a_long_name_and_is_not_blamed_for_an_input(tmp_path):
    path = tmp_path / ("x" * 240 + ".tsv.gz")
    with atomic_path(path) as partial:
        assert partial.name.endswith(".tsv.gz")
        partial.write_text("whole")
    with pytest.raises(OSError) as caught, atomic_path(path) as partial:
        partial.write_text("half")
        raise OSError(errno.EIO, "")
    assert caught.value.filename is None
    assert [one.read_text() for one in tmp_path.iterdir()] == ["whole"]


def test_a_cache_entry_is_private_and_built_once(tmp_path):
    cache, builds = Cache(tmp_path / "cache"), []
    threads = [threading.Thread(target=cache.entry, args=("x", 1, builds.append)) for _ in range(5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(builds) == 1
    entry = cache.entry("x", 2, builds.append)
    assert len(builds) == 2
    assert {path.stat().st_mode & 0o777 for path in (cache.path, entry)} == {0o700}


def test_two_nodes_whose_locks_do_not_meet_leave_one_whole_entry(tmp_path, monkeypatch):
    cache = Cache(tmp_path / "cache")

    def slow_build(folder):
        # The lock lets its own thread in again, as a node's lock would let another node in.
        monkeypatch.setattr(cache_module.platform, "node", lambda: "other")
        cache.entry("x", 1, lambda theirs: (theirs / "values").write_text("first"))
        (folder / "values").write_text("second")

    assert (cache.entry("x", 1, slow_build) / "values").read_text() == "first"
    assert not list(cache.path.glob(".partial*"))
