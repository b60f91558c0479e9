"""The exchange between real ranks: its two levels, its overlap with the passes, and the cluster health checks."""

import json
import socket
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest
import torch
from support import attempt, checkpoints, during_step, metrics, on_ranks, refused, rows_of, small, train
from test_engine import compare_with_plain_pytorch

from bertforge.train.build import new_engine, new_model
from bertforge.train.engine.collectives import Collectives, ranks_per_node
from bertforge.train.engine.engine import Engine, Kernels
from bertforge.train.runtime.health import Work, find_stragglers
from bertforge.train.runtime.ranks import Ranks


def in_every_layout(ranks):
    values = torch.randn(6, 6, 10, generator=torch.Generator().manual_seed(0)).bfloat16()  # rank, shard, element
    for hosts in ("aaaaaa", "aaabbb", "aabbcc", "abcdef", "aaaabb", "ababab"):
        collectives = Collectives(replace(ranks, hosts=tuple(hosts)), torch.float32, timedelta(minutes=1))
        shard, weights = torch.empty(10), values[ranks.rank].flatten().clone()
        collectives.reduce_scatter(values[ranks.rank].flatten().float(), shard)
        torch.testing.assert_close(shard, values[:, ranks.rank].float().mean(dim=0))
        collectives.all_gather(weights)
        assert torch.equal(weights, values.diagonal().T.flatten())

    # A sum in bf16 would lose the small parts.
    whole = torch.full((6,), 256.0 if ranks.is_leader else 1.0)
    Collectives(ranks, torch.bfloat16, timedelta(minutes=1)).reduce_scatter(whole, shard := torch.empty(1))
    assert shard.item() == pytest.approx(261 / 6)


def test_each_rank_gets_its_own_shard_for_any_layout_of_ranks_on_nodes():
    outcome = on_ranks(in_every_layout, 6)
    assert outcome.status == 0, outcome.output
    assert [ranks_per_node(tuple(hosts)) for hosts in ("aaabbb", "aabbcc", "aaaabb")] == [3, 2, 6]


def on_two_nodes(work, ranks):
    work(replace(ranks, hosts=tuple("aabb")))


def test_two_levels_give_the_gradients_and_updates_of_plain_pytorch(tmp_path, corpus):
    settings = small(corpus, tmp_path, "model.layers=7 optimizer.clip=0.1 optimizer.weight_decay=0.5")
    outcome = on_ranks(partial(on_two_nodes, partial(compare_with_plain_pytorch, settings, corpus)), 4)
    assert outcome.status == 0, outcome.output


def check_event_order(settings, corpus, compiled, ranks):
    engine = new_engine(new_model(settings, corpus.manifest.tokenizer.size), settings, "fp32", ranks, micro_batch=2)
    torch.compile = partial(torch.compile, backend="aot_eager")  # the same graphs, without a C++ compiler
    engine.use(Kernels(compiled=compiled), micro_batch=2)
    events, start = [], engine.exchange.start

    def recording(collective):
        name = {"reduce_scatter": "send", "all_gather": "weights"}.get(collective.func.__name__)
        wait = start(collective)
        events.extend(["send"] * (name == "send"))
        return lambda: (events.extend(["weights"] * (name == "weights")), wait())

    def record_passes(number, layer, inputs, output):
        events.append(f"forward{number}")
        output.register_hook(lambda _: events.append(f"backward{number}"))

    engine.exchange.start = recording
    for number, layer in enumerate(engine.model.encoder.layers):
        layer.register_forward_hook(partial(record_passes, number))
    for step in (1, 2):
        events.clear()
        engine.accumulate(rows_of(corpus, 32).batch(range(4), 0.3), step)
        engine.update(step)
    engine.exchange.finish()
    assert " ".join(events).startswith(
        "weights weights weights forward0 weights forward1 weights forward2 backward2 backward1 backward0 "
        "forward0 forward1 forward2 backward2 send backward1 send backward0 send send send"
    ), events


@pytest.mark.parametrize(("compiled", "checkpointing"), [(False, "none"), (False, "full"), (True, "selective")])
def test_blocks_are_exchanged_between_the_layers_of_the_first_and_the_last_pass(
    tmp_path, corpus, compiled, checkpointing
):
    settings = small(corpus, tmp_path, f"model.layers=3 train.gradient_checkpointing={checkpointing}")
    outcome = on_ranks(partial(check_event_order, settings, corpus, compiled), 2)
    assert outcome.status == 0, outcome.output


def test_a_released_deepspeed_file_trains_alike_and_its_ignored_entries_are_named(tmp_path, corpus, reference):
    zero = {"stage": 2, "contiguous_gradients": True, "overlap_comm": False, "reduce_scatter": True}
    zero |= {"reduce_bucket_size": 50_000_000, "allgather_bucket_size": 50_000_000}
    (tmp_path / "ds.json").write_text(json.dumps({"zero_optimization": zero}))
    output = train(small(corpus, tmp_path / "run", f"train.deepspeed_config={tmp_path / 'ds.json'}"), 2)
    assert output.count("have no effect") == 1 and all(f"zero_optimization.{key}" in output for key in list(zero)[1:])
    assert metrics(tmp_path / "run") == pytest.approx(metrics(reference), abs=1e-4)


def flip_a_bit_after_step_6(part, ranks):
    update = Engine.update

    def faulty(engine, step, **values):
        result = update(engine, step, **values)
        if (step, ranks.rank) == (6, 1):
            engine.exchange.finish()
            words = getattr(engine.zero.partitions[2], part).data.view(torch.int32)
            words[5] ^= 1 if part == "weights" else 2**22
        return result

    Engine.update = faulty


@pytest.mark.parametrize(("part", "named"), [("weights", "weights of rank 1 on"), ("master", "weights of all ranks")])
def test_weights_that_differ_on_one_rank_are_not_saved(tmp_path, corpus, part, named):
    settings = small(corpus, tmp_path, "checkpoint.every=3 train.precision=bf16")
    assert named in refused(settings, 2, [partial(flip_a_bit_after_step_6, part)])
    assert list(checkpoints(tmp_path)) == [3] and "resuming after step 3" in train(settings, 2)


def be_slow(rank, ranks):
    if ranks.rank == rank:
        scores = Engine.totals
        Engine.totals = lambda engine, micro: (time.sleep(0.1), scores(engine, micro))[1]


def test_a_slow_rank_is_named_and_the_wait_for_it_is_logged(tmp_path, corpus):
    output = train(small(corpus, tmp_path, "train.steps=50 train.global_batch=8 eval.rows=0"), 2, [partial(be_slow, 1)])
    assert f"holding up all other ranks: rank 1 on {socket.gethostname()}." in output
    waits = metrics(tmp_path, "exchange_wait")
    assert len(waits) == 50 and all(0 < wait < 1 for wait in waits.values())


@pytest.mark.parametrize(
    ("seconds", "rows", "slow_steps", "named"),
    [
        ([1, 1, 1, 2], [4] * 4, 10, "rank 3 on b"),
        ([1, 1, 2, 2], [4] * 4, 9, "node b"),
        ([1, 1, 1, 2], [4] * 4, 8, None),  # not always
        ([1, 1, 1, 1.1], [4] * 4, 10, None),  # hardly slower
        ([1, 1, 1, 1.5], [2, 2, 2, 3], 10, None),  # it has more rows
    ],
)
def test_who_counts_as_a_straggler(seconds, rows, slow_steps, named):
    work = [
        [Work(count, time if step < slow_steps else 1) for step in range(10)]
        for time, count in zip(seconds, rows, strict=True)
    ]
    assert find_stragglers(work, Ranks(0, 4, torch.device("cpu"), tuple("aabb"))) == named


def fail():
    raise RuntimeError("a fault of one rank")


def test_a_failure_with_blocks_in_flight_ends_all_three_ranks(tmp_path, corpus):
    status, output = attempt(small(corpus, tmp_path), 3, [during_step(2, fail)])
    assert status == 1 and "a fault of one rank" in output and "made no progress" not in output


def test_a_profile_is_a_trace_of_three_steps(tmp_path, corpus, reference):
    assert "ui.perfetto.dev" in train(small(corpus, tmp_path, "train.profile=true"))
    events = json.loads((tmp_path / "profile/step-00000004.json").read_text())["traceEvents"]
    names = [event["name"] for event in events if event["ph"] == "X"]
    assert sum(name.startswith("ProfilerStep") for name in names) == 3 and "aten::mm" in names
    assert metrics(tmp_path) == metrics(reference)
