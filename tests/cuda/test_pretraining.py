"""Pretraining on the stand-in device. It computes nothing, so these tests say nothing of results or of speed."""

import re

import pytest
from source_support import save_random
from stand_in import CAPABILITIES
from support import checkpoints, prepare, small_overrides
from transformers import BertTokenizer

from bertforge.recipes.loader import load_settings
from bertforge.train.estimates import footprint

pytestmark = pytest.mark.stand_in

SHAPE = "model.hidden=128 model.heads=2 model.intermediate=128 train.precision=auto log.every=10 "


@pytest.fixture(scope="module")
def corpus_of_bert_size(tmp_path_factory, documents, tokenizer):
    unused = {f"[unused{number}]": number for number in range(len(tokenizer), 30_522)}
    return prepare(tmp_path_factory.mktemp("wide"), documents, BertTokenizer(vocab=tokenizer.get_vocab() | unused)).path


def count(events, pattern):
    return sum(number for event, number in events.items() if re.search(pattern, event))


def pretrain(device, *arguments, **options):
    status, output, report = device.run("pretrain", *arguments, **options)
    assert status == 0 and "Traceback" not in output, output
    return output, report


def assert_fast_and_settled(device, output, report):
    """Check that every step uses the intended kernels, and that nothing is compiled after start-up."""
    ours, other = ("flash_(fwd|bwd)", "fmha_cutlass") if device.capability >= 80 else ("fmha_cutlass", "flash_")
    assert "fall back" not in output and "not compiled" not in output, output
    assert all(count(step, ours) and count(step, "triton") and not count(step, other) for step in report["steps"])
    assert not report["graph_breaks"] and len(set(report["graphs"])) == 1


def assert_memory_as_estimated(device, settings, vocab_size, ranks, report):
    flash = device.capability >= 80
    job = settings, vocab_size, "bf16" if flash else "fp16", ranks, report["micro_batch"], flash
    estimate = footprint.device_bytes(*job)
    print(f"Estimated {estimate:.3g} bytes. The steps took {report['peak']:.3g}, the start {report['first_peak']:.3g}.")
    assert 0.75 * (estimate - footprint.OVERHEAD_BYTES) < report["peak"] < estimate


@pytest.mark.parametrize("ranks", [256, 16])
def test_large(stand_in, corpus_of_bert_size, tmp_path, ranks):
    device = stand_in()
    changes = [f"data.corpus={corpus_of_bert_size}", f"run.dir={tmp_path}", "phase2.share=0"]
    output, report = pretrain(device, "large", *changes, ranks=ranks, steps=3)
    assert_fast_and_settled(device, output, report)
    assert "out of memory" not in output
    assert_memory_as_estimated(device, load_settings("large", changes), 30_522, ranks, report)
    step = report["steps"][-1]
    print(f"{count(step, '^launch')} launches and {count(step, '^wait')} waits in a step.")
    assert count(step, "^wait") == 1 and step["collective all-reduce"] == 2
    assert step["collective all-gather"] == 2 * 8  # two levels for each block
    if ranks == 256 and device.capability >= 80:
        assert count(step, "^launch") <= 800


@pytest.mark.parametrize(
    "changes",
    [
        "train.first_batch=16 train.batch_ramp=0.5 phase2.share=0.3 phase2.seq_len=512 model.max_positions=512",
        "model.arch=bert model.dropout=0.1 data.pair_task=sop train.gradient_checkpointing=selective",
    ],
    ids=["ramp", "dropout"],
)
@pytest.mark.parametrize("capability", CAPABILITIES)
def test_a_run_with_its_evaluations_and_saves(stand_in, capability, corpus, tmp_path, changes):
    device = stand_in(capability)
    changes = f"{SHAPE} train.global_batch=256 train.micro_batch=16 checkpoint.every=4 {changes}"
    # The run exits before the export, which would rightly refuse weights that are all zero.
    output, report = pretrain(device, "tiny", *small_overrides(corpus, tmp_path, changes), ranks=16, steps=11)
    assert_fast_and_settled(device, output, report)
    assert list(checkpoints(tmp_path)) == [4, 8]


def test_a_compiled_student_with_a_teacher(stand_in, corpus, tokenizer, tmp_path):
    changes = f"{SHAPE} train.global_batch=16 distill.teacher={save_random(tmp_path / 'teacher', tokenizer)}"
    output, report = pretrain(stand_in(), "tiny", *small_overrides(corpus, tmp_path / "run", changes), steps=3)
    assert "not compiled" not in output and not report["graph_breaks"] and len(set(report["graphs"])) == 1
    assert count(report["steps"][-1], "^wait") == 1


def test_memory_grows_linearly_with_the_length_and_no_compiler_is_needed(stand_in, corpus, tmp_path, monkeypatch):
    a100 = stand_in(80)
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(a100, "caches", tmp_path)
    peaks = []
    for length in (16_384, 32_768):
        changes = f"{SHAPE} data.seq_len={length} model.max_positions={length} train.global_batch=1"
        output, report = pretrain(a100, "tiny", *small_overrides(corpus, tmp_path / str(length), changes), steps=2)
        assert "Kernels   FlashAttention, not compiled" in output
        peaks.append(report["peak"])
    assert peaks[1] < 2.1 * peaks[0]


def test_the_doctor(stand_in):
    _, output, report = stand_in().run("doctor", "tiny", ranks=1)
    # Its comparison of gradients reads only zeros from this device, and must not pass.
    assert re.search(r"FAIL +gradients", output) and re.search(r"ok +memory", output) and "Traceback" not in output
    assert count(report["all"], "fmha_cutlass")
