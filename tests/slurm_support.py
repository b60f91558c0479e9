"""Helpers that drive a real two-node Slurm cluster, which tests/cluster.sh starts in network namespaces."""

import shutil
import subprocess
import time
from pathlib import Path

from support import ROOT, wait_until

ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED")
TWO_RANKS = ["-N2", "--ntasks-per-node=1"]
# PATH leaves out this venv, which the scripts must find. Each rank has one thread, as in the reference run.
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "OMP_NUM_THREADS": "1", "DS_ACCELERATOR": "cpu"}


class Cluster:
    def __init__(self, folder):
        self.folder = folder

    def control(self, action, *arguments):
        command = ["bash", ROOT / "tests/cluster.sh", action, self.folder, *arguments]
        result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def run(self, *command):
        return self.control("run", *command)

    def submit(self, *arguments):
        return self.run("sbatch", "--parsable", *arguments)

    def state(self, job):
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")

    def wait_for_the_end(self, job):
        wait_until(lambda: self.state(job) in ENDED, 300)
        return self.state(job)

    def follow(self, job, most_starts):
        """Wait for the end of a job that requeues itself, and shorten Slurm's pause before each start."""

        def ended():
            assert f"start {most_starts + 1}," not in log()
            if (state := self.state(job)) == "PENDING":
                time.sleep(1.5)  # the nodes refuse a job in the same second in which they revoked its credential
                self.run("sh", "-c", f"scontrol update job={job} StartTime=now || true")  # it may just have started
            return state in ENDED

        wait_until(ended, 400)
        return self.state(job)


def log():
    return "".join(path.read_text() for path in Path().glob("bertforge-*.log"))


def wait_for_steps(cluster, job, start):
    """Wait until the job has started `start` times and is training again."""

    def training():
        assert cluster.state(job) not in ENDED
        return "step " in log().partition(f"start {start},")[2].partition("Watch")[2]

    wait_until(training, 240)


def scripts_with_site_file(*lines):
    """Copy the scripts to ./scripts, and write their site file."""
    scripts = Path(shutil.copytree(ROOT / "slurm", "scripts"))
    (scripts / "site.sh").write_text("".join(f"{line}\n" for line in lines))
    return scripts


def write_program(path, text):
    (path := Path(path).absolute()).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)
    return path
