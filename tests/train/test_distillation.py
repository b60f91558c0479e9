"""distill.teacher, against plain PyTorch and `transformers`."""

import shutil
from functools import partial

import pytest
from source_support import continued, save_random
from support import assert_identical_runs, flip_a_byte, metrics, prepare, refused, rows_of, signal_at, small, train
from transformers import AutoModelForMaskedLM

from bertforge.common.errors import UserError
from bertforge.data.stream.masking import NO_LABEL
from bertforge.data.tokenizer.added_tokens import with_added_tokens
from bertforge.train.estimates import footprint


@pytest.fixture(scope="module")
def teacher(tmp_path_factory, tokenizer):
    return save_random(tmp_path_factory.mktemp("teacher"), tokenizer, "RobertaForMaskedLM")


def test_the_loss_is_that_of_unpacked_sequences_in_transformers(tmp_path, corpus, tokenizer, teacher):
    student = save_random(tmp_path / "student", tokenizer, "ModernBertForMaskedLM")
    changes = f"distill.teacher={teacher} distill.temperature=3 train.steps=1 train.micro_batch=1 train.global_batch=5"
    train(continued(student, corpus, tmp_path / "run", changes), ranks=2)
    models, divergences = [AutoModelForMaskedLM.from_pretrained(folder) for folder in (teacher, student)], []
    batch = rows_of(corpus, 32).batch(range(5), 0.15)
    for row, slot in (batch.labels != NO_LABEL).nonzero().tolist():
        sequence, target = (batch.positions[row] == 0).cumsum(0), batch.targets[row, slot]
        ids = batch.input_ids[row, sequence == sequence[target]][None]
        wanted, given = ((model(ids).logits[0, batch.positions[row, target]] / 3).softmax(-1) for model in models)
        divergences.append(9 * (wanted * (wanted / given).log()).sum().item())
    assert metrics(tmp_path / "run", "distill_loss")[1] == pytest.approx(sum(divergences) / len(divergences), abs=1e-4)


def test_any_layout_agrees_and_resumes_and_branches_need_no_teacher(tmp_path, corpus, teacher, reference):
    copy = shutil.copytree(teacher, tmp_path / "teacher")
    settings = partial(small, corpus, changes=f"distill.teacher={copy} distill.weight=5")
    train(settings(tmp_path / "whole"))
    train(small(corpus, tmp_path / "shared", f"distill.teacher={copy} distill.weight=5 train.micro_batch=1"), ranks=2)
    for field in ("loss", "distill_loss", "eval_distill_loss", "grad_norm"):
        assert metrics(tmp_path / "shared", field) == pytest.approx(metrics(tmp_path / "whole", field), abs=2e-4)
    taught = metrics(tmp_path / "whole", "eval_distill_loss")
    assert taught[12] < taught[4] and metrics(tmp_path / "whole")[12] != metrics(reference)[12]

    train(settings(tmp_path / "resumed"), faults=[signal_at(5)])
    shutil.rmtree(copy)
    weights = tmp_path / "resumed/teacher/weights.safetensors"
    flip_a_byte(weights)
    assert "resumed/teacher is damaged" in refused(settings(tmp_path / "resumed"))
    flip_a_byte(weights)
    train(settings(tmp_path / "resumed"))
    assert_identical_runs(tmp_path / "whole", tmp_path / "resumed")
    assert "Distilled from" in (tmp_path / "resumed/export/README.md").read_text()
    train(small(corpus, tmp_path / "branch", f"distill.teacher={copy} run.from={tmp_path / 'whole'} train.steps=13"))
    assert list(metrics(tmp_path / "branch", "distill_loss")) == [13]


def test_a_teacher_that_does_not_fit_is_refused(tmp_path, corpus, documents, tokenizer, teacher):
    other = prepare(tmp_path, documents[:20], with_added_tokens(tokenizer, ["coroutines"])[0])
    assert "has another tokenizer" in refused(small(other, tmp_path / "run", f"distill.teacher={teacher}"))
    headless = save_random(tmp_path / "headless", tokenizer, "BertModel")
    assert "no masked-token head" in refused(small(corpus, tmp_path / "run", f"distill.teacher={headless}"))
    assert not (tmp_path / "run/config.yaml").exists()
    own = shutil.copytree(teacher, tmp_path / "run/teacher")
    assert "not the run's own copy" in refused(small(corpus, tmp_path / "run", f"distill.teacher={own}"))
    assert (own / "config.json").exists()
    with pytest.raises(UserError, match="has 159 positions"):
        small(corpus, tmp_path / "run", f"distill.teacher={teacher} model.max_positions=200 data.seq_len=200")


def test_the_estimates_count_the_teacher(corpus, teacher):
    alone, taught = (small(corpus, "nowhere", changes) for changes in ("", f"distill.teacher={teacher}"))
    parameters = AutoModelForMaskedLM.from_pretrained(teacher).num_parameters()
    assert footprint.disk_bytes(taught, 500) - footprint.disk_bytes(alone, 500) == 4 * parameters
    more = [
        footprint.device_bytes(taught, 500, "bf16", 1, n) - footprint.device_bytes(alone, 500, "bf16", 1, n)
        for n in (1, 2)
    ]
    assert 2 * more[0] - more[1] == pytest.approx(2 * parameters) and more[1] > more[0]


def test_its_settings_need_a_teacher(tmp_path, corpus):
    with pytest.raises(UserError, match="need a teacher"):
        small(corpus, tmp_path, "distill.weight=3")
