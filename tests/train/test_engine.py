"""The real DeepSpeed engine on real ranks, against plain PyTorch."""

from functools import partial

import pytest
import torch
from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_grad
from support import metrics, on_ranks, rows_of, small, train
from torch.nn import functional as F

from bertforge.data.stream.loader import shard_of
from bertforge.train.build import new_engine, new_model


def whole(read, model):
    return {name: read(weight) for name, weight in model.named_parameters() if weight.requires_grad}


def mean_loss(model, batch):
    tokens, pairs = model(*batch.inputs)
    loss = F.cross_entropy(tokens.flatten(0, 1).float(), batch.labels.flatten())
    if pairs is None:
        return loss
    count = max(1, int((batch.pair_labels >= 0).sum()))  # a few short rows may hold no pair
    return loss + F.cross_entropy(pairs.mT, batch.pair_labels, reduction="sum") / count


def compare_with_plain_pytorch(settings, corpus, ranks):
    vocab_size = corpus.manifest.tokenizer.size
    engine = new_engine(new_model(settings, vocab_size), settings, "fp32", ranks, micro_batch=3)
    plain = new_model(settings, vocab_size)
    plain.encoder.gradient_checkpointing = "none"
    undecayed = [weight for name, weight in plain.named_parameters() if "norm" in name or name.endswith("bias")]
    decayed = [weight for weight in plain.parameters() if all(weight is not other for other in undecayed)]
    groups = [{"params": decayed, "weight_decay": 0.5}, {"params": undecayed, "weight_decay": 0.0}]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-6)
    rows = rows_of(corpus, 32, pair_task=settings.data.pair_task)
    assert settings.data.pair_task == "none" or (rows.batch(range(7, 28)).pair_labels >= 0).any()
    for step in (1, 2, 3):
        numbers = range(7 * step, 7 * step + 7)
        own = engine.accumulate(rows.batch(shard_of(numbers, ranks.rank, ranks.size), 0.3), step)
        token_loss, pair_loss = ranks.sum(own["loss"], own.get("pair_loss", 0))
        expected = mean_loss(plain, rows.batch(numbers, 0.3))
        expected.backward()
        assert token_loss + pair_loss == pytest.approx(expected.item(), abs=1e-5)
        gradients = whole(safe_get_full_grad, engine.model)
        torch.testing.assert_close(gradients, whole(lambda weight: weight.grad, plain), atol=1e-6, rtol=1e-4)

        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.1)
        for group in adam.param_groups:
            group["lr"] = settings.schedules.learning_rate(step)
        adam.step()
        adam.zero_grad()
        assert engine.update(step)[0].grad_norm == pytest.approx(norm.item(), rel=1e-5) and norm > 0.1
        engine.exchange.finish()
        torch.testing.assert_close(engine.model.state_dict(), plain.state_dict(), atol=1e-5, rtol=0)
        torch.testing.assert_close(whole(safe_get_full_fp32_param, engine.model), whole(torch.clone, plain))
    assert engine.zero.deepspeed.zero_optimization_stage() == 2
    assert engine.zero.deepspeed.optimizer.dp_process_group is torch.distributed.group.WORLD  # which has our timeout


@pytest.mark.parametrize("checkpointing", ["none", "full"])
@pytest.mark.parametrize("arch", ["bert data.pair_task=nsp", "preln", "modern"])
def test_zero2_on_two_ranks_gives_the_gradients_and_updates_of_plain_pytorch(tmp_path, corpus, arch, checkpointing):
    # Seven rows in micro-batches of three: one rank runs one micro-batch, and the other runs two.
    changes = f"model.arch={arch} train.gradient_checkpointing={checkpointing}"
    settings = small(corpus, tmp_path, changes + " optimizer.clip=0.1 optimizer.weight_decay=0.5")
    outcome = on_ranks(partial(compare_with_plain_pytorch, settings, corpus), 2)
    assert outcome.status == 0, outcome.output


def sum_1024_equal_micro_batches(settings, corpus, ranks):
    engine = new_engine(new_model(settings, corpus.manifest.tokenizer.size), settings, "bf16", ranks, micro_batch=1)
    rows = rows_of(corpus, 32, seed=0)
    plain = new_model(settings, corpus.manifest.tokenizer.size).bfloat16().float()
    mean_loss(plain, rows.batch([0], 0.3)).backward()
    engine.accumulate(rows.batch([0] * 1_024, 0.3), step=1)
    for name, gradient in whole(safe_get_full_grad, engine.model).items():
        expected = plain.get_parameter(name).grad
        assert (gradient - expected).norm() < 0.02 * expected.norm(), name


def test_a_gradient_summed_over_1024_bf16_micro_batches_is_right(tmp_path, corpus):
    settings = small(corpus, tmp_path, "model.layers=1")
    outcome = on_ranks(partial(sum_1024_equal_micro_batches, settings, corpus), 2)
    assert outcome.status == 0, outcome.output


def test_losses_agree_across_ranks_micro_batches_and_workers(tmp_path, corpus):
    train(small(corpus, tmp_path / "reference", "train.micro_batch=7"))
    for ranks, micro_batch, workers in [(1, 2, 2), (2, 3, 0), (3, 1, 1)]:
        run = tmp_path / str(ranks)
        train(small(corpus, run, f"train.micro_batch={micro_batch} data.workers={workers}"), ranks)
        for field in ("loss", "eval_loss", "grad_norm", "tokens"):
            assert metrics(run, field) == pytest.approx(metrics(tmp_path / "reference", field), abs=1e-4)
    losses = metrics(tmp_path / "reference")
    assert list(losses) == list(range(1, 13)) and losses[12] < losses[1] - 0.2


def test_a_step_with_nothing_masked_is_harmless(tmp_path, corpus):
    train(small(corpus, tmp_path, "data.mask_rate=1e-9 train.steps=2"))
    assert metrics(tmp_path) == metrics(tmp_path, "skipped_steps") == {1: 0, 2: 0}


def compare_the_dropout_of_ranks_and_micro_batches(settings, corpus, ranks):
    engine = new_engine(new_model(settings, corpus.manifest.tokenizer.size), settings, "fp32", ranks, micro_batch=1)
    outputs = []
    engine.model.encoder.embeddings.register_forward_hook(lambda _, inputs, output: outputs.append(output.sum().item()))
    for step in (1, 2):
        engine.accumulate(rows_of(corpus, 32).batch([0, 0], 0.3), step)
    assert len({output for own in ranks.gather(outputs) for output in own}) == 2 * 2 * 2


def test_dropout_differs_between_steps_ranks_and_micro_batches(tmp_path, corpus):
    settings = small(corpus, tmp_path, "model.dropout=0.5")
    outcome = on_ranks(partial(compare_the_dropout_of_ranks_and_micro_batches, settings, corpus), 2)
    assert outcome.status == 0, outcome.output
