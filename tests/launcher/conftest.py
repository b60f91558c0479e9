import os
import shutil
import subprocess
import tempfile

import pytest
from slurm_support import ENVIRONMENT, Cluster, log


@pytest.fixture(scope="module")
def running_cluster(unavailable):
    tools = ("slurmctld", "slurmd", "sbatch", "munged", "ip")
    if missing := [tool for tool in tools if not shutil.which(tool, path=ENVIRONMENT["PATH"])]:
        unavailable(f"Slurm tests need {', '.join(missing)}")
    if os.geteuid() or subprocess.run(["unshare", "-n", "-u", "-m", "true"], capture_output=True).returncode:
        unavailable("Slurm tests need root, for network namespaces")
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:  # short, as it holds sockets
        cluster = Cluster(folder)
        cluster.control("up", "netns")
        yield cluster
        cluster.control("down")


@pytest.fixture
def cluster(running_cluster, tmp_path, monkeypatch):
    """Slurm, with jobs submitted from a folder outside the checkout."""
    monkeypatch.chdir(tmp_path)
    yield running_cluster
    running_cluster.run("scancel", "--user=root")
    print(log())
