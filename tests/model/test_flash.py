"""Compare the FlashAttention path with the masked SDPA path, using a CPU implementation of the kernel."""

from functools import partial

import flash_on_cpu
import pytest
import torch
from support import rows_of
from test_encoder import VOCAB, build, every_arch

from bertforge.model.flash import find_sequences, supports_flash
from bertforge.recipes.loader import load_settings
from bertforge.train.build import losses_of
from bertforge.train.engine.compiling import set_compiled
from bertforge.train.objectives.losses import totals_of

CPU = torch.device("cpu")
# Sequences shorter than the window, just within it and just beyond it, and two tokens of padding.
LENGTHS = [[160], [3, 65, 66, 24, 1, 1], [130, 30]]
POSITIONS = torch.stack([torch.cat([torch.arange(length) for length in row]) for row in LENGTHS])
IS_TEXT = torch.tensor([[length > 1 for length in row for _ in range(length)] for row in LENGTHS])


@pytest.fixture(autouse=True)
def kernel():
    flash_on_cpu.register()
    flash_on_cpu.calls.clear()


@every_arch
@pytest.mark.parametrize("checkpointing", ["none", "selective", "full"])
def test_lengths_and_windows_give_the_outputs_and_gradients_of_the_mask(arch, checkpointing):
    encoder, input_ids = build(arch).encoder, torch.randint(5, VOCAB, POSITIONS.shape)
    encoder.gradient_checkpointing = checkpointing

    def run(sequences):
        hidden = encoder(input_ids, POSITIONS, sequences=sequences)[IS_TEXT]
        return hidden, torch.autograd.grad(hidden.sin().mean(), list(encoder.parameters()))

    torch.testing.assert_close(run(find_sequences(POSITIONS, CPU)), run(None), atol=2e-5, rtol=1e-4)
    assert flash_on_cpu.calls[0] == ([0, 160, 163, 228, 294, 318, 320, 450, 480], 0.0)


def test_dropout_reaches_the_kernel_in_training_only():
    encoder = build("bert", dropout=0.25).encoder
    for training in (True, False):
        encoder.train(training)(POSITIONS % VOCAB, POSITIONS, sequences=find_sequences(POSITIONS, CPU))
    assert [dropout for _, dropout in flash_on_cpu.calls] == [0.25] * 4 + [0.0] * 4


@pytest.mark.parametrize("kind", ["selective", "full"])
def test_a_compiled_recomputation_draws_the_kernels_dropout_again(monkeypatch, kind):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager_decomp_partition"))
    model = build("bert")
    for layer in model.encoder.layers:
        layer.attention.dropout.p = 0.5

    def gradient():
        torch.manual_seed(1)
        hidden = model.encoder(POSITIONS % VOCAB, POSITIONS, sequences=find_sequences(POSITIONS, CPU))
        return torch.autograd.grad(hidden.sin().mean(), list(model.encoder.parameters()))

    expected, model.encoder.gradient_checkpointing = gradient(), kind
    set_compiled(model, {}, True)
    torch.testing.assert_close(gradient(), expected, atol=2e-5, rtol=1e-4)
    assert len(flash_on_cpu.calls) == 3 * 4  # each layer did run again


def test_the_compiler_sees_one_shape_whatever_the_number_of_sequences():
    few, many = (find_sequences(torch.arange(480).view(3, 160) % every, CPU) for every in (160, 4))
    assert few.starts.shape == many.starts.shape and (few.number, many.number) == (3, 120)


@pytest.mark.parametrize("flash", [False, True])
def test_padding_a_batch_changes_neither_its_scores_nor_its_gradient(corpus, flash):
    model, batch = build("bert"), rows_of(corpus, 64, pair_task="sop").batch(range(5), 0.2)
    batch = batch._replace(input_ids=batch.input_ids % VOCAB, labels=batch.labels.fmod(VOCAB))

    losses = losses_of(load_settings("bert-base", []))

    def run(batch):
        sequences = find_sequences(batch.positions, CPU) if flash else None
        scores = totals_of(losses, model(*batch.inputs, sequences), batch)
        return scores, torch.autograd.grad(scores.sum(), list(model.parameters()))

    padded = batch.padded(rows=8, slots=20)
    assert padded.labels.shape == (8, 20) and padded.lengths.sum() == batch.lengths.sum() and run(batch)[0][2] > 0
    torch.testing.assert_close(run(padded), run(batch), atol=1e-4, rtol=1e-4)


def test_where_flash_attention_is_chosen():
    assert supports_flash((8, 0), torch.bfloat16, 64) and supports_flash((9, 0), torch.float16, 32)
    unfit = [((7, 0), torch.float16, 64), ((8, 0), torch.float32, 64), ((8, 0), torch.bfloat16, 26)]
    assert not any(supports_flash(*case) for case in unfit)
