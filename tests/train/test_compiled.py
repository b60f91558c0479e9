"""Compiled training on the CPU, which takes the GPU's path through torch.compile."""

import os
import shutil
from functools import partial

import pytest
import torch
from support import assert_identical_runs, metrics, refused, small, train

from bertforge.model.encoder import Embeddings


def compile_in(cache, compiler, ranks):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    torch._inductor.config.cpp.cxx = (compiler,)


def test_a_compiled_run_learns_what_an_eager_one_does(tmp_path, corpus, unavailable):
    if not shutil.which("g++"):
        unavailable("torch.compile needs g++")
    # The changing mask rate gives two shapes, and seven rows in micro-batches of four need padding.
    changes = "model.layers=1 data.final_mask_rate=0.2 train.gradient_checkpointing=selective"
    train(small(corpus, tmp_path / "eager", changes))
    cache = tmp_path / "cache"
    output = train(
        small(corpus, tmp_path / "run", changes + " train.compile=true"), faults=[partial(compile_in, cache, "g++")]
    )
    assert "Kernels   SDPA, compiled" in output and list(cache.rglob("*.so"))
    for field in ("loss", "eval_loss", "grad_norm"):
        assert metrics(tmp_path / "run", field) == pytest.approx(metrics(tmp_path / "eager", field), abs=1e-4)


def test_without_a_compiler_the_run_reports_it_and_still_trains(tmp_path, corpus, reference):
    no_compiler = partial(compile_in, tmp_path / "cache", "no-such-compiler")
    output = train(small(corpus, tmp_path / "run", "train.compile=true"), faults=[no_compiler])
    assert output.count("All ranks fall back") == 1 and "C++ compiler" in output and "Traceback" not in output
    assert_identical_runs(reference, tmp_path / "run")


def trace_only(ranks):
    torch.compile = partial(torch.compile, backend="eager")


def forbid_compiling_after_the_start(ranks):
    from bertforge.train.engine import rehearsal

    rehearsal.stop_compiling = partial(torch.compiler.set_stance, "fail_on_recompile")


def test_every_shape_of_ramps_and_phases_is_compiled_whole_before_the_first_step(tmp_path, corpus):
    changes = "model.layers=1 train.precision=bf16 train.global_batch=19 train.first_batch=2 train.batch_ramp=0.7"
    changes += " data.final_mask_rate=0.1 phase2.share=0.2 phase2.seq_len=48"
    faults = [trace_only, forbid_compiling_after_the_start]
    output = train(small(corpus, tmp_path / "run", changes + " train.compile=true"), 2, faults)
    assert "Kernels   SDPA, compiled" in output
    train(small(corpus, tmp_path / "eager", changes), 2)
    assert metrics(tmp_path / "run") == pytest.approx(metrics(tmp_path / "eager"), abs=5e-3)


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
