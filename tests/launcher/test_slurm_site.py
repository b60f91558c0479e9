"""The site file, on real Slurm: its failing lines, and its hook for flags of srun and a wrapper command."""

from pathlib import Path

import pytest
from slurm_support import ENDED, TWO_RANKS, log, scripts_with_site_file, wait_for_steps, write_program
from support import BIN, checkpoints, metrics, small_overrides, wait_until

MODULE = 'module() { false; [[ $2 == python ]] || { echo "Unable to locate a modulefile for $2" >&2; return 1; }; }'
SCRIPTS = {"pretrain_base.sh": TWO_RANKS, "pretrain_large.sh": TWO_RANKS, "prepare.sh": ["-a1"], "glue.sh": ["-a1"]}


@pytest.fixture
def path_line(cluster):
    """A line for the site file, which makes `bertforge` a program that only shows how it was called."""
    program = write_program("bin/bertforge", 'echo "bertforge $* with $WRAPPED"; exit 3')
    return f"export PATH={program.parent}:$PATH"


@pytest.mark.parametrize(
    ("script", "line", "message"),
    [
        ("pretrain_base.sh", "module load wrong", "Unable to locate a modulefile for wrong"),
        ("pretrain_large.sh", "source missing/activate", "missing/activate: No such file"),
        ("prepare.sh", "modul load python", "modul: command not found"),
        ("glue.sh", "export A='unclosed", "unexpected EOF"),
    ],
)
def test_a_failing_line_stops_the_job_with_its_message(cluster, path_line, script, line, message):
    scripts = scripts_with_site_file(path_line, MODULE, line, "echo went on")
    assert cluster.wait_for_the_end(cluster.submit(*SCRIPTS[script], scripts / script)) == "FAILED"
    assert message in log() and "went on" not in log() and "bertforge " not in log()
    assert f"site.sh failed with status {127 if 'modul ' in line else 1}: {line}" in log() or "status 2" in log()


def test_failures_that_are_normal_in_a_site_file_do_not_stop_the_job(cluster, path_line):
    Path("bashrc").write_text("echo $UNSET\ngrep -q nothing /dev/null\n[ -f missing ] && source missing\n")
    Path("interactive").write_text('[ -n "$PS1" ] || return\n')
    Path("activate").write_text("(($# == 0))\n")
    lines = ["source /etc/profile", "source ./bashrc", ". ./interactive", "source ./activate", MODULE]
    lines += ["module load python", "module load optional || true", path_line, "set -euo pipefail", "[ -d x ] && cd x"]
    cluster.wait_for_the_end(cluster.submit(*TWO_RANKS, scripts_with_site_file(*lines) / "pretrain_base.sh", "tiny"))
    assert "bertforge pretrain tiny with" in log() and "Error" not in log()


@pytest.mark.parametrize("script", ["prepare.sh", "glue.sh"])
def test_job_arrays_use_the_hook(cluster, path_line, script):
    scripts = scripts_with_site_file(path_line, "BERTFORGE_LAUNCH=(--label env 'WRAPPED=two words')")
    cluster.wait_for_the_end(cluster.submit("-a1", scripts / script))
    assert f"0: bertforge {Path(script).stem} --task 1/1" in log() and "with two words" in log()


def test_a_run_under_a_wrapper_saves_and_requeues(cluster, corpus):
    # Like `conda run`, it stays the rank's parent and handles no signal. Like a container, it hides Slurm's commands.
    hide_scontrol = 'mount --bind /dev/null "$(type -P scontrol)"'
    wrapper = write_program("wrapper", f'{hide_scontrol}\nPATH={BIN}:$PATH "$@"\nexit')
    scripts = scripts_with_site_file(f"BERTFORGE_LAUNCH=(--label unshare --mount {wrapper})")
    overrides = small_overrides(corpus, "run", "train.steps=100000")
    # With a list of variables to export, srun would by default pass only those to the ranks.
    job = cluster.submit(
        *TWO_RANKS, "--export=SLURM_CONF,PATH,OMP_NUM_THREADS", scripts / "pretrain_base.sh", "tiny", *overrides
    )
    wait_for_steps(cluster, job, 1)
    cluster.run("scancel", "--signal=USR1", job)
    wait_until(lambda: "Requeueing" in log() or cluster.state(job) in ENDED)
    assert "Requeueing" in log()
    assert f"0: Stopped after step {max(metrics('run'))}" in log() and list(checkpoints("run")) == [max(metrics("run"))]
