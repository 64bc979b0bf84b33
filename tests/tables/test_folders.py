"""A commit that fails or is killed at any step loses nothing."""

import shutil
from itertools import count
from pathlib import Path

import pytest

from kmeans_spark.tables.folders import recover, staged, was_interrupted
from kmeans_spark.tables.stores import LocalStore, without_secrets


class Faulty(LocalStore):
    """Fails at one step. Once killed, it does nothing more; an object store renames by copying."""

    def __init__(self, atomic, step=-1, killed=False):
        self.atomic, self.left, self.killed, self.dead = atomic, step, killed, False

    def step(self):
        self.left -= 1
        if self.left == -1 or self.dead:
            self.dead = self.killed
            raise KeyboardInterrupt

    def is_atomic(self, path):
        return self.atomic

    def write(self, path, data):
        self.step()
        super().write(path, data)

    def delete(self, path):
        for file in sorted(Path(path).glob("*")):
            self.step()
            file.unlink()
        self.step()
        super().delete(path)

    def rename(self, path, to):
        if self.atomic:
            self.step()
            return super().rename(path, to)
        for file in sorted(Path(path).iterdir()):
            self.write(f"{to}/{file.name}", file.read_bytes())
        self.delete(path)


def write(store, out, version):
    with staged(store, str(out), replace=True) as staging:
        for name in "ab":
            store.write(f"{staging.folder}/{name}", version)


def contents(folder):
    return [(folder / name).read_bytes() for name in "ab" if (folder / name).exists()]


@pytest.mark.parametrize("killed", [False, True], ids=["failure", "kill"])
@pytest.mark.parametrize("atomic", [True, False], ids=["rename", "copy"])
def test_a_stop_at_any_step_leaves_a_whole_output(tmp_path, atomic, killed):
    parent = tmp_path / "runs"
    out, whole = parent / "out", ([b"old"] * 2, [b"new"] * 2)
    for step in count():
        shutil.rmtree(parent, ignore_errors=True)
        write(Faulty(atomic), out, b"old")
        try:
            write(Faulty(atomic, step, killed), out, b"new")
            break
        except KeyboardInterrupt:
            pass
        assert not (out / "_SUCCESS").exists() or contents(out) in whole
        recover(Faulty(atomic), str(out))
        if atomic:
            assert contents(out) in whole and (out / "_SUCCESS").exists()
        else:
            assert any(contents(f) in whole for f in [out, *parent.glob(".out.previous*")])
            assert contents(out) in whole or was_interrupted(Faulty(atomic), str(out))
        write(Faulty(atomic), out, b"next")
        assert contents(out) == [b"next"] * 2
        assert not list(parent.glob(".out.partial*"))
    assert step > 6


def test_a_run_that_is_overtaken_commits_nothing(tmp_path):
    store, out = LocalStore(), tmp_path / "out"
    with pytest.raises(OSError, match="Another run"), staged(store, str(out), True) as slow:
        store.write(f"{slow.folder}/a", b"slow")
        write(store, out, b"fast")
        store.write(f"{slow.folder}/b", b"slow")
    assert contents(out) == [b"fast"] * 2


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("x://me:p@ss/word@host/a", "x://me:***@host/a"),
        ('"x://host/a?sig=secret&b=1" failed', '"x://host/a?***" failed'),
        ("sc://host:1/;token=secret;use_ssl=true", "sc://host:1/;token=***;use_ssl=true"),
        ("x://box@account/day=1/a?.csv", "x://box@account/day=1/a?.csv"),
    ],
)
def test_secrets_in_a_uri_are_hidden(text, shown):
    assert without_secrets(text) == shown
