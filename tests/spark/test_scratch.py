"""Scratch files, without Spark."""

import os
import threading

import numpy as np
import pytest

from kmeans_spark.spark import block_cache

RECORD = np.dtype([("labels", "i4", (1000,))])


@pytest.fixture
def shard(tmp_path):
    block_cache.save(np.arange(1000.0), tmp_path / "0.raw")
    return block_cache.StoredShard(tmp_path / "0.raw", None)


def is_intact(shard, run):
    with shard.memory(run, RECORD) as (_, intact):
        return intact


def test_saved_arrays_are_mapped_and_not_copied(shard):
    assert shard.raw.tolist() == list(range(1000))
    assert not shard.raw.flags.writeable and shard.raw.ctypes.data % block_cache.ALIGNMENT == 0


@pytest.mark.parametrize("size", [0, 7, 16, 4000, 8000])
def test_a_file_cut_anywhere_is_lost(shard, tmp_path, size):
    os.truncate(tmp_path / "0.raw", size)
    with pytest.raises(block_cache.Lost):
        block_cache.mapped(tmp_path / "0.raw")


def test_memory_is_intact_only_for_the_run_that_left_it(shard):
    assert [is_intact(shard, run) for run in "aaba"] == [False, True, False, False]


def test_memory_that_is_cut_or_replaced_under_a_kept_mapping_starts_afresh(shard, tmp_path):
    for damage in (lambda path: os.truncate(path, 100), os.unlink):
        is_intact(shard, "a")
        damage(tmp_path / "0.memory")
        assert [is_intact(shard, "a") for _ in range(2)] == [False, True]


def test_a_mapping_is_kept_for_the_next_pass_and_let_go_by_itself(shard, monkeypatch):
    timers = []
    monkeypatch.setattr(block_cache, "_kept", {})
    monkeypatch.setattr(threading.Timer, "start", lambda timer: timers.append(timer))
    with shard.memory("a", RECORD) as (first, _):
        pass
    with shard.memory("a", RECORD) as (second, _):
        assert np.shares_memory(first, second)
    [timer] = timers
    assert block_cache._kept
    timer.function(*timer.args)
    assert not block_cache._kept


def test_a_twin_task_does_without_the_memory_that_another_holds(shard):
    with shard.memory("a", RECORD) as (mine, _):
        mine["labels"] = 1
        with shard.memory("a", RECORD) as (twins, intact):
            twins["labels"] = 2
        assert not intact and (mine["labels"] == 1).all()
    assert is_intact(shard, "a")


def test_a_failed_load_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    with pytest.raises(OSError, match="full"), block_cache.new_folder("fit", 0) as folder:
        block_cache.save(np.zeros(3), folder / "0.raw")
        raise OSError("full")
    assert not folder.exists()
