"""Compare each attention back end, compiled and eager, with fp32 on the CPU. `make gpu-check` runs these tests."""

import copy

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bertforge.data.stream.batch import Batch
from bertforge.model.flash import find_sequences
from bertforge.recipes.loader import load_settings
from bertforge.train.build import losses_of, new_model
from bertforge.train.engine.compiling import set_compiled

pytestmark = pytest.mark.gpu

VOCAB = 1_001
LOSSES = losses_of(load_settings("tiny", []))
GPU = torch.device("cuda")
TOLERANCES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def build(changes, length):
    shape = f"model.layers=3 model.hidden=128 model.heads=2 model.intermediate=128 data.seq_len={length} {changes}"
    settings = load_settings("tiny", shape.split())
    model = new_model(settings, VOCAB)
    with torch.no_grad():  # so that attention is far from uniform
        for layer in model.encoder.layers:
            layer.attention.qkv.weight *= 5
    ids = torch.randint(VOCAB, (4, length))
    positions = torch.arange(length) % torch.tensor([[length], [100], [7], [length - 1]])
    targets = torch.rand(4, length).argsort()[:, :32]
    return model, Batch.of_whole_rows(ids, ids[:, :32])._replace(positions=positions, targets=targets)


def gradients(model, batch, loss_function=LOSSES["loss"].total, flash=False):
    sequences = find_sequences(batch.positions.cpu(), GPU) if flash else None
    loss = loss_function(model(*batch.inputs, sequences), batch)
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    return {"loss": loss.detach(), **dict(zip(trained, torch.autograd.grad(loss, list(trained.values())), strict=True))}


def assert_close(found, expected, dtype):
    for name, exact in expected.items():
        exact = exact.float().cpu()
        assert (found[name].float().cpu() - exact).norm() <= TOLERANCES[dtype] * exact.norm(), name


def compare(changes, length, dtype, compiled=False, flash=False):
    model, batch = build(changes, length)
    expected = gradients(copy.deepcopy(model.to(dtype)).float(), batch)
    assert_close(
        gradients(model.to(GPU), batch.to(GPU), set_compiled(model, LOSSES, compiled)["loss"].total, flash),
        expected,
        dtype,
    )


def has_flash():
    return torch.cuda.get_device_capability() >= (8, 0)


def native(dtype):
    return torch.float16 if dtype == torch.bfloat16 and not has_flash() else dtype


@pytest.mark.parametrize(("arch", "length"), [("bert", 128), ("preln", 96), ("modern", 128), ("modern", 512)])
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_attention_back_ends(arch, length, dtype):
    for backends in ([SDPBackend.MATH], [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        with sdpa_kernel(backends, set_priority=True):  # the CPU reference needs MATH
            compare(f"model.arch={arch}", length, native(dtype))
    if has_flash() and dtype != torch.float32:
        compare(f"model.arch={arch}", length, dtype, flash=True)


@pytest.mark.parametrize(
    ("changes", "length", "dtype"),
    [
        ("model.arch=bert", 128, torch.float16),
        ("model.arch=modern", 128, torch.bfloat16),
        ("model.arch=modern train.gradient_checkpointing=selective", 512, torch.bfloat16),
        ("model.arch=preln train.gradient_checkpointing=full", 128, torch.float32),
    ],
    ids=str,
)
def test_compiled(changes, length, dtype):
    for flash in {False, has_flash() and dtype != torch.float32}:
        compare(changes, length, native(dtype), compiled=True, flash=flash)


@pytest.mark.parametrize("kind", ["selective", "full"])
def test_compiled_checkpointing_replays_the_same_dropout(kind):
    """If the backward pass used a different dropout mask, the gradient would not predict how the loss changes."""
    model, batch = build(f"model.layers=1 model.dropout=0.3 train.gradient_checkpointing={kind}", 128)
    model, batch = model.to(GPU), batch.to(GPU)
    loss_function, weight = (
        set_compiled(model, LOSSES, True)["loss"].total,
        model.encoder.layers[0].attention.qkv.weight,
    )

    def moved_by(change):
        weight.data += change
        torch.manual_seed(1)
        found = gradients(model, batch, loss_function)
        weight.data -= change
        return found

    gradient = moved_by(0)["encoder.layers.0.attention.qkv.weight"]
    step = 0.02 * gradient / gradient.norm()
    slope = (moved_by(step)["loss"] - moved_by(-step)["loss"]) / 0.04
    assert slope.item() == pytest.approx(gradient.norm().item(), rel=0.05)


@pytest.mark.parametrize("kind", ["selective", "full"])
def test_compiled_checkpointing_replays_the_dropout_inside_flash_attention(kind):
    """Only the kernel applies dropout here, so one seed must give the same gradient with and without checkpointing."""
    if not has_flash():
        pytest.skip("FlashAttention needs an A100 or newer")
    model, batch = build("model.layers=1", 128)
    model, batch = model.to(GPU, torch.bfloat16), batch.to(GPU)
    loss_function, attention = set_compiled(model, LOSSES, True)["loss"].total, model.encoder.layers[0].attention
    found = {}
    for dropout, checkpointing in [(0.0, "none"), (0.5, "none"), (0.5, kind)]:
        attention.dropout.p, model.encoder.gradient_checkpointing = dropout, checkpointing
        for _ in range(2):  # the first compiles, which may draw random numbers
            torch.manual_seed(1)
            found[dropout, checkpointing] = gradients(model, batch, loss_function, flash=True)
    assert_close(found[0.5, kind], found[0.5, "none"], torch.bfloat16)
    with pytest.raises(AssertionError):
        assert_close(found[0.5, kind], found[0.0, "none"], torch.bfloat16)
