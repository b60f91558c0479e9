"""Each attention back end, compiled and not, against fp32 on the CPU. `make gpu-check` runs them."""

import copy

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bertforge.data.batch import Batch
from bertforge.launcher.recipe import load_settings
from bertforge.train.engine.compiling import compile_model
from bertforge.train.engine.engine import new_model
from bertforge.train.loss import summed_loss
from bertforge.train.ranks import Ranks

pytestmark = pytest.mark.gpu

VOCAB = 1_001
GPU = torch.device("cuda")
TOLERANCES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def build(changes, length):
    shape = f"model.layers=3 model.hidden=128 model.heads=2 model.intermediate=128 data.seq_len={length} {changes}"
    settings = load_settings("tiny", shape.split())
    model = new_model(settings, VOCAB)
    with torch.no_grad():  # so that attention is far from even
        for layer in model.encoder.layers:
            layer.attention.qkv.weight *= 5
    ids = torch.randint(VOCAB, (4, length))
    positions = torch.arange(length) % torch.tensor([[length], [100], [7], [length - 1]])
    targets = torch.rand(4, length).argsort()[:, :32]
    return settings, model, Batch.of_whole_rows(ids, ids[:, :32])._replace(positions=positions, targets=targets)


def gradients(model, batch, loss_function=summed_loss):
    loss = loss_function(model(*batch.inputs).tokens, batch.labels)
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    return {"loss": loss.detach(), **dict(zip(trained, torch.autograd.grad(loss, list(trained.values())), strict=True))}


def assert_close(found, expected, dtype):
    for name, exact in expected.items():
        exact = exact.float().cpu()
        assert (found[name].float().cpu() - exact).norm() <= TOLERANCES[dtype] * exact.norm(), name


def compare(changes, length, dtype, backend=None):
    settings, model, batch = build(changes, length)
    expected = gradients(copy.deepcopy(model.to(dtype)).float(), batch)
    model, batch = model.to(GPU), batch.to(GPU)
    if backend:
        with sdpa_kernel(backend, set_priority=True):
            return assert_close(gradients(model, batch), expected, dtype)
    return assert_close(gradients(model, batch, compiled(model, settings, batch)), expected, dtype)


def compiled(model, settings, batch):
    torch.compiler.reset()
    loss_function = compile_model(model, settings, batch, Ranks(0, 1, GPU, ("here",)))
    assert loss_function is not summed_loss, "torch.compile could not run"
    return loss_function


def native(dtype):
    return torch.float16 if dtype == torch.bfloat16 and torch.cuda.get_device_capability() < (8, 0) else dtype


@pytest.mark.parametrize(("arch", "length"), [("bert", 128), ("preln", 96), ("modern", 128), ("modern", 512)])
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_attention_back_ends(arch, length, dtype):
    for backends in ([SDPBackend.MATH], [SDPBackend.EFFICIENT_ATTENTION]):
        compare(f"model.arch={arch}", length, native(dtype), backends)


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
    compare(changes, length, native(dtype))


@pytest.mark.parametrize("kind", ["selective", "full"])
def test_compiled_checkpointing_replays_the_same_dropout(kind):
    """A gradient through other dropout than the loss's would not predict how that loss changes."""
    settings, model, batch = build(f"model.layers=1 model.dropout=0.3 train.gradient_checkpointing={kind}", 128)
    model, batch = model.to(GPU), batch.to(GPU)
    loss_function, weight = compiled(model, settings, batch), model.encoder.layers[0].attention.qkv.weight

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
