"""The shipped scripts, unedited, on a real two-node Slurm cluster in network namespaces."""

import re
from pathlib import Path

import pytest
from slurm_support import TWO_RANKS, log, wait_for_steps
from support import (
    BIN,
    ROOT,
    assert_identical_runs,
    checkpoints,
    logged_steps,
    metrics,
    small,
    small_overrides,
    stored,
    train,
    wait_until,
)
from task_support import save_encoder

from bertforge.data.corpus import open_corpus
from bertforge.train.estimates.footprint import count_parameters


def test_one_sbatch_survives_a_time_warning_a_preemption_and_a_power_cut(cluster, corpus, tmp_path):
    changes = "train.steps=240 model.dropout=0.1 train.precision=bf16 checkpoint.every=20 data.workers=1 eval.every=50"
    changes += " phase2.share=0.2 phase2.seq_len=48"
    run = tmp_path / "run"
    job = cluster.submit(*TWO_RANKS, ROOT / "slurm/pretrain_large.sh", "tiny", *small_overrides(corpus, run, changes))

    wait_for_steps(cluster, job, 1)
    cluster.run("scancel", "--signal=USR1", f"{job}.0")  # what the job sends itself before its time limit
    wait_for_steps(cluster, job, 2)
    assert log().count("Stopped after step") == 1

    cluster.submit("--partition=urgent", "-N2", "--exclusive", "--output=/dev/null", "--wrap=true")
    wait_for_steps(cluster, job, 3)
    assert log().count("Stopped after step") == 2

    cluster.control("kill-node", "2")
    assert logged_steps(run) < 240
    wait_until(lambda: cluster.state(job) not in ("RUNNING", "SIGNALING"))
    cluster.control("start-node", "2")

    assert cluster.wait_for_the_end(job) == "COMPLETED"
    assert "start 4," in log() and "2 x CPU" in log() and (run / "export/model.safetensors").exists()
    train(small(corpus, tmp_path / "whole", changes), 2)
    assert_identical_runs(tmp_path / "whole", run)
    assert not list(tmp_path.glob(".bertforge-*"))


def test_after_scancel_it_has_saved_and_stays_cancelled(cluster, corpus, tmp_path):
    overrides = small_overrides(corpus, tmp_path / "run", "train.steps=100000 data.workers=1")
    job = cluster.submit(*TWO_RANKS, ROOT / "slurm/pretrain_large.sh", "tiny", *overrides)
    wait_for_steps(cluster, job, 1)
    cluster.run("scancel", job)
    assert cluster.wait_for_the_end(job) == "CANCELLED"
    assert list(checkpoints(tmp_path / "run")) == [max(metrics(tmp_path / "run"))]
    assert "Requeueing" not in log() and cluster.run("squeue", "--noheader") == ""


@pytest.mark.parametrize("script", ["pretrain_large.sh", "pretrain_base.sh"])
def test_a_missing_corpus_fails_with_the_prepare_command_and_is_not_requeued(cluster, script):
    assert cluster.wait_for_the_end(cluster.submit(ROOT / "slurm" / script)) == "FAILED"
    assert log().count("bertforge prepare TEXT... --tokenizer tokenizer --out corpus") == 1
    assert "Traceback" not in log() and "Requeueing" not in log()


def test_written_out_scripts_use_their_site_file_and_default_recipe(cluster, corpus, cli, tmp_path):
    assert cli("slurm", "--out", "my scripts")[0] == 0
    with Path("my scripts/site.sh").open("a") as site:
        site.write("echo the site file was read\n")
    overrides = [override for override in small_overrides(corpus, "", "train.steps=2") if override != "run.dir="]
    job = cluster.submit("--ntasks-per-node=1", "my scripts/pretrain_base.sh", *overrides)
    assert cluster.wait_for_the_end(job) == "COMPLETED"
    assert "the site file was read" in log() and (tmp_path / f"runs/base-{corpus.path.name}/export").is_dir()


def test_doctor_under_srun_measures_the_network(cluster):
    assert "all-reduce over 2 nodes" in cluster.run("srun", *TWO_RANKS, BIN / "bertforge", "doctor")


def count_traffic(cluster, corpus, ranks_per_node, *variables):
    """Return what a node sends in each step, in units of the 16-bit parameters' size, and the run's output."""
    changes = "model.hidden=256 model.intermediate=256 data.seq_len=8 train.global_batch=64 train.precision=bf16"
    changes += " train.steps=5 eval.rows=0"
    program = ["env", "INFINIBAND=infiniband", *variables, BIN / "python", ROOT / "tests/count_traffic.py"]
    arguments = ["pretrain", "tiny", *small_overrides(corpus, f"run{len(variables)}", changes)]
    output = cluster.run("srun", "-N2", f"--ntasks-per-node={ranks_per_node}", *program, *arguments)
    sent = re.findall(r"(\d+) micro-batches, (\d+) bytes sent", output)
    assert sorted(int(count) for count, _ in sent) == sorted([1, 4, 16] * 2 * ranks_per_node)
    parameters = count_parameters(small(corpus, "run", changes), corpus.manifest.tokenizer.size)
    sizes = [int(size) / (2 * parameters) for _, size in sent]
    print(f"{ranks_per_node} ranks a node {variables}: a node sends {min(sizes):.3f} to {max(sizes):.3f}")
    return sizes, output


def test_two_ranks_send_twice_the_parameters_in_a_step_however_many_micro_batches(cluster, corpus):
    sizes, output = count_traffic(cluster, corpus, 1)
    assert all(2 < 2 * size <= 2.1 for size in sizes)
    assert re.search(r"Network +all-reduce over 2 nodes and 2 ranks: [\d.]+ GB/s", output) and "TCP" not in output


def test_two_levels_send_less_between_nodes_and_tcp_beside_infiniband_is_named(cluster, corpus):
    (port := Path("infiniband/mlx5_0/ports/1")).mkdir(parents=True)
    (port / "state").write_text("4: ACTIVE\n")
    (port / "link_layer").write_text("InfiniBand\n")
    two_levels, output = count_traffic(cluster, corpus, 2)
    one_level, _ = count_traffic(cluster, corpus, 2, "ONE_LEVEL=1")
    assert max(two_levels) < 1.05 and min(one_level) > 1.5
    assert output.count("using TCP although the nodes have InfiniBand") == 1


def test_a_job_array_prepares_the_corpus_that_one_command_does(cluster, corpus, text_file, tokenizer_dir, tmp_path):
    options = ["--tokenizer", tokenizer_dir, "--out", "shared", "--held-out=0.05", "--sentences"]
    cluster.submit("--array=3-4", "--cpus-per-task=1", ROOT / "slurm/prepare.sh", text_file, *options)
    wait_until(lambda: cluster.run("squeue", "--noheader") == "", 240)
    assert log().count("600 kept") == 1 and "Error" not in log()
    for split in ("train", "held_out"):
        assert stored(open_corpus(tmp_path / "shared"), split) == stored(corpus, split)


def test_a_job_array_runs_glue(cluster, tokenizer, tmp_path):
    (tmp_path / "glue/SST-2").mkdir(parents=True)
    for split in ("train", "dev"):
        (tmp_path / f"glue/SST-2/{split}.tsv").write_text("sentence\tlabel\nred\t1\nblue\t0\n")
    arguments = [save_encoder(tmp_path / "encoder", tokenizer), "--data=glue", "--seeds=2", "window.length=32"]
    cluster.submit("--array=1-2", "--cpus-per-task=1", ROOT / "slurm/glue.sh", *arguments)
    wait_until(lambda: cluster.run("squeue", "--noheader") == "", 240)
    assert "Error" not in log() and "SST-2 (accuracy)" in (tmp_path / "runs/glue/table.md").read_text()
