import copy
from functools import partial

import pytest
import torch
from torch.nn import functional as F

from bertforge.model import attention
from bertforge.model.heads import PretrainingModel
from bertforge.model.settings import ModelSettings
from bertforge.model.to_hf import hf_tensors, to_hf_model
from bertforge.recipes.loader import load_settings
from bertforge.train.objectives.cross_entropy import summed_loss

VOCAB = 101  # padded to 128
LENGTH = 150  # beyond the reach of local attention
every_arch = pytest.mark.parametrize("arch", ["bert", "preln", "modern"])


def build(arch, **changes):
    torch.manual_seed(0)
    settings = ModelSettings(arch=arch, layers=4, hidden=32, heads=2, intermediate=48, max_positions=160, **changes)
    model = PretrainingModel(settings, VOCAB)
    with torch.no_grad():  # away from ones and zeros, where swapped norms or biases would go unseen
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@every_arch
def test_matches_the_transformers_class_in_every_layer_the_loss_and_the_gradients(arch):
    model = build(arch)
    hf_model = to_hf_model(model.settings, model.state_dict(), pad=0, cls=2, sep=3)
    input_ids = torch.randint(5, VOCAB, (3, LENGTH))
    positions = torch.arange(LENGTH).expand(3, -1)
    targets = torch.rand(3, LENGTH).argsort()[:, :20]
    labels = torch.randint(5, VOCAB, targets.shape)
    segments, is_random = (positions >= 70).long(), torch.tensor([0, 1, 1])

    states = []
    for module in (model.encoder.embeddings, *model.encoder.layers[:-1], model.encoder):
        module.register_forward_hook(lambda module, inputs, output: states.append(output))
    hidden = model.encoder(input_ids, positions, segments)
    layer_states = states.copy()
    logits = model.token_logits(model.encoder(input_ids, positions, segments, indices=targets))
    loss = summed_loss(logits, labels) / labels.numel()
    pair_inputs = {}
    if arch != "modern":
        loss = loss + F.cross_entropy(model.pair(hidden[:, 0]), is_random)
        pair_inputs = {"token_type_ids": segments, "next_sentence_label": is_random}
    hf_labels = torch.full_like(input_ids, -100).scatter(1, targets, labels)
    expected = hf_model(input_ids, labels=hf_labels, output_hidden_states=True, **pair_inputs)
    loss.backward()
    expected.loss.backward()

    assert_close(layer_states, list(expected.hidden_states))
    assert_close(loss, expected.loss)
    gradients = hf_tensors({name: weight.grad for name, weight in model.named_parameters()}, arch, VOCAB)
    assert_close(gradients, {name: weight.grad for name, weight in hf_model.named_parameters()})
    assert not model.encoder.embeddings.tokens.weight.grad[VOCAB:].any()
    assert model.count_parameters() == hf_model.num_parameters()


@every_arch
def test_packed_sequences_give_the_same_output_as_separate_ones(arch):
    model = build(arch)
    sequences = [torch.randint(5, VOCAB, (length,)) for length in (3, 140, 9, 1, 1)]  # the last two mimic padding
    positions = [torch.arange(len(sequence)) for sequence in sequences]
    packed = model.encoder(torch.cat(sequences)[None], torch.cat(positions)[None])
    alone = [model.encoder(ids[None], indices[None]) for ids, indices in zip(sequences, positions, strict=True)]
    assert_close(packed, torch.cat(alone, dim=1))


@pytest.mark.parametrize("length", [512, 555])
def test_banded_local_attention_is_the_same_attention_for_fewer_keys(monkeypatch, length):
    model, input_ids = build("modern"), torch.randint(5, VOCAB, (2, length))
    positions = torch.stack([torch.arange(length), torch.arange(length) % 170])

    def run():
        hidden = model.encoder(input_ids, positions)
        keys = attention.make_view(positions, model.settings, True, torch.float32).visible.bias.shape[-1]
        return keys, (hidden, torch.autograd.grad(hidden.sin().mean(), list(model.encoder.parameters())))

    banded_keys, banded = run()
    monkeypatch.setattr(attention, "BANDED_FROM", 1_000)
    all_keys, dense = run()
    torch.testing.assert_close(banded, dense)
    assert (banded_keys, all_keys) == (192, length)


@every_arch
def test_attention_with_dropout_is_the_same_attention(arch):
    input_ids, positions = torch.randint(5, VOCAB, (2, LENGTH)), torch.arange(LENGTH).expand(2, -1) % 100
    plain, dropping = build(arch), build(arch, dropout=1e-9)  # takes the other path, and drops nothing
    assert_close(dropping.encoder(input_ids, positions), plain.encoder(input_ids, positions))


def gradients(model, rows=4):
    torch.manual_seed(1)
    input_ids = (torch.rand(rows, 128) ** 6 * VOCAB).long()  # a few tokens are very common, as in text
    positions, targets = torch.arange(128).expand(rows, -1), torch.arange(0, 128, 4).expand(rows, -1)
    logits = model(input_ids.scatter(1, targets, 4), positions, targets).tokens
    F.cross_entropy(logits.flatten(0, 1).float(), input_ids.gather(1, targets).flatten()).backward()
    return {name: weight.grad.float() for name, weight in model.named_parameters() if weight.grad is not None}


@every_arch
@pytest.mark.parametrize("kind", ["selective", "full"])
def test_gradient_checkpointing_replays_the_same_dropout(arch, kind):
    plain, checkpointed = build(arch, dropout=0.2), build(arch, dropout=0.2)
    checkpointed.encoder.gradient_checkpointing = kind
    calls = []
    checkpointed.encoder.layers[0].attention.register_forward_pre_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(gradients(checkpointed), gradients(plain), atol=0, rtol=0)
    assert len(calls) == 2


@every_arch
def test_every_bf16_gradient_is_close_to_its_fp32_value(arch):
    half = build(arch).bfloat16()
    exact = gradients(copy.deepcopy(half).float(), rows=64)
    for name, gradient in gradients(half, rows=64).items():
        assert (gradient - exact[name]).norm() < 0.03 * exact[name].norm(), name


@pytest.mark.parametrize("dropout", [0.0, 1e-9])
def test_bf16_attention_is_no_further_from_fp32_than_plain_sdpa(dropout):
    """The scores are as large as in trained models, so rounding them to 16 bits would change the probabilities."""
    mix = build("bert", dropout=dropout).encoder.layers[0].attention._mix
    query, key, value, grad = (torch.randn(4, 2, 2, 128, 64) + 2).bfloat16()
    mask = torch.zeros(2, 1, 128, 128)

    def gradient(attend, dtype):
        inputs = [part.to(dtype).requires_grad_() for part in (query.clone(), key.clone(), value.clone())]
        return torch.cat(torch.autograd.grad(attend(*inputs), inputs, grad.to(dtype) - 2)).float()

    exact = gradient(F.scaled_dot_product_attention, torch.float32)
    ours, sdpa = (gradient(attend, torch.bfloat16) for attend in (partial(mix, mask), F.scaled_dot_product_attention))
    assert (ours - exact).norm() <= (sdpa - exact).norm()


@pytest.mark.parametrize("arch", ["preln", "modern"])
def test_a_residual_stream_beyond_the_range_of_fp16_does_not_overflow(arch):
    model, input_ids = build(arch), torch.randint(5, VOCAB, (2, 32))
    with torch.no_grad():
        for layer in model.encoder.layers:  # each adds a large value to one channel, as in trained models
            layer.feed_forward.register_forward_hook(
                lambda _, inputs, output: output + 30_000 * (torch.arange(32) == 0)
            )
        exact = model.encoder(input_ids, torch.arange(32).expand(2, -1))
        half = model.half().encoder(input_ids, torch.arange(32).expand(2, -1))
    assert half.dtype == torch.float16 and (half - exact).norm() < 0.01 * exact.norm()


@pytest.mark.parametrize(("recipe", "size"), [("base", 110e6), ("large", 340e6)])
def test_recipe_sizes(recipe, size):
    with torch.device("meta"):
        model = PretrainingModel(load_settings(recipe, []).model, 30_522)
    assert model.count_parameters() == pytest.approx(size, rel=0.02)


def test_the_initial_weights_have_the_chosen_spread():
    model = PretrainingModel(ModelSettings(layers=2, hidden=128, heads=2, intermediate=128, init_std=0.05), 640)
    layer = model.encoder.layers[1]
    weights = model.encoder.embeddings.tokens, layer.attention.qkv, layer.feed_forward.down
    assert [module.weight.std().item() for module in weights] == pytest.approx([0.05, 0.05, 0.025], rel=0.05)
