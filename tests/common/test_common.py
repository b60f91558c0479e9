"""Atomic files, the comparison of settings, TensorBoard's events and the table of GPUs."""

import math
import os
from pathlib import Path

import pytest
from support import events

from bertforge.common.errors import UserError
from bertforge.common.events import EventWriter
from bertforge.common.files import new_directory, new_file, set_aside
from bertforge.common.gpus import GPUS, peak_flops
from bertforge.common.settings import compare, list_changes, parse_overrides


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), new_file(tmp_path / "file") as staging:
        staging.write_text("half")
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), new_directory(tmp_path / "folder") as staging:
        (staging / "part").touch()
        assert not (tmp_path / "folder").exists()
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_what_is_set_aside_never_replaces_what_was_set_aside_before(tmp_path):
    for content in ("first", "second"):
        (tmp_path / "model").write_text(content)
        set_aside(tmp_path / "model", "damaged")
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["first", "second"]


def test_changes_are_found_and_listed():
    before, now = {"a.x": 1, "a.y": 2, "log.z": 3}, {"a.x": 1, "a.y": None, "a.new": 4, "log.z": 5}
    assert list_changes(compare(before, now, ("log.",))) == "  a.y: 2 -> None\n  a.new: None -> 4\n"


def test_overrides_as_a_list_and_as_a_mapping_are_the_same():
    assert parse_overrides(["a.x=1", "a.y=null", "a.z=b=c"]) == parse_overrides({"a.x": 1, "a.y": None, "a.z": "b=c"})
    with pytest.raises(UserError, match=r"section\.key=value"):
        parse_overrides(["a.x="])


def test_events_are_grouped_and_a_resume_shows_each_step_once(tmp_path):
    for last_step, steps in ((0, (1, 2, 3)), (2, (3, 4))):
        writer = EventWriter(tmp_path / "tensorboard", last_step)
        for step in steps:
            writer.scalars(step, {"loss": last_step, "eval_loss": 1, "mfu": 0.5, "grad_norm": math.inf})
        writer.file.close()
    losses = [(step, value.simple_value) for step, value in events(tmp_path, "train/loss")]
    assert losses == [(1, 0), (2, 0), (3, 2), (4, 2)]
    assert [len(events(tmp_path, tag)) for tag in ("eval/loss", "speed/mfu", "train/grad_norm")] == [4, 4, 0]


def test_the_gpus_that_the_doctor_can_name():
    found = {name: (gpu.capability, gpu.memory >> 30, peak_flops(gpu.name, "fp16")) for name, gpu in GPUS.items()}
    assert found == {
        "v100": ((7, 0), 16, 125e12),
        "v100-32gb": ((7, 0), 32, 125e12),
        "a100": ((8, 0), 40, 312e12),
        "a100-80gb": ((8, 0), 80, 312e12),
        "h100": ((9, 0), 80, 989e12),
    }


def test_a_folder_is_on_the_disk_before_it_gets_its_name(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda number: synced.append(Path(f"/proc/self/fd/{number}").readlink()))
    with new_directory(tmp_path / "folder") as staging:
        (staging / "part").touch()
    assert synced == [staging / "part", staging, tmp_path]
