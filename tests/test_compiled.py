"""Compiled training on the CPU, which takes the GPU's path through torch.compile."""

import os
import shutil
from functools import partial

import pytest
import torch
from support import assert_identical_runs, during_step, metrics, refused, small, train

from bertforge.model.encoder import Embeddings


def compile_in(cache, compiler, ranks):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    torch._inductor.config.cpp.cxx = (compiler,)


def test_a_compiled_run_learns_what_an_eager_one_does(tmp_path, corpus, unavailable):
    if not shutil.which("g++"):
        unavailable("torch.compile needs g++")
    # The mask rate changes the number of targets, so the last layer compiles again while ZeRO holds gradients.
    changes = "model.layers=1 train.global_batch=8 data.final_mask_rate=0.2 train.gradient_checkpointing=selective"
    train(small(corpus, tmp_path / "eager", changes))
    cache = tmp_path / "cache"
    output = train(
        small(corpus, tmp_path / "run", changes + " train.compile=true"), faults=[partial(compile_in, cache, "g++")]
    )
    assert "cannot run" not in output and list(cache.rglob("*.so"))
    for field in ("loss", "eval_loss", "grad_norm"):
        assert metrics(tmp_path / "run", field) == pytest.approx(metrics(tmp_path / "eager", field), abs=1e-4)


def test_without_a_compiler_it_says_so_and_trains_all_the_same(tmp_path, corpus, reference):
    no_compiler = partial(compile_in, tmp_path / "cache", "no-such-compiler")
    output = train(small(corpus, tmp_path / "run", "train.compile=true"), faults=[no_compiler])
    assert output.count("training goes on without it") == 1 and "compiler" in output and "Traceback" not in output
    assert_identical_runs(reference, tmp_path / "run")


def trace_only(ranks):
    torch.compile = partial(torch.compile, backend="eager")


def tell_of_graph_breaks():
    print(f"{len(torch._dynamo.utils.counters['graph_break'])} kinds of graph break")


def test_a_short_micro_batch_compiles_whole_beside_fp32_gradient_sums(tmp_path, corpus):
    changes = "model.layers=1 train.steps=2 train.micro_batch=4 train.precision=bf16 train.compile=true"
    output = train(small(corpus, tmp_path, changes), faults=[trace_only, during_step(2, tell_of_graph_breaks)])
    assert "\n0 kinds of graph break" in output and "cannot run" not in output


def run_out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of")


def fail_amid_a_backward_pass(ranks):
    if ranks.is_leader:
        torch.nn.modules.module.register_module_forward_hook(fail_at_the_embeddings)


def fail_at_the_embeddings(module, inputs, output):
    if isinstance(module, Embeddings):
        output.register_hook(run_out_of_memory)


def test_one_rank_out_of_memory_names_the_settings_to_change(tmp_path, corpus):
    output = refused(small(corpus, tmp_path), ranks=2, faults=[fail_amid_a_backward_pass])
    assert "2.00 GiB" in output and "train.micro_batch" in output and "train.gradient_checkpointing" in output
