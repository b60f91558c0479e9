"""Build the stand-in device (a fake GPU, see stand_in.cpp) for the installed torch, and run bertforge on it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import torch

HERE = Path(__file__).parent
PACKAGES = Path(torch.__file__).parent.parent
CAPABILITIES = [70, 80] if str(torch.version.cuda).startswith("12") else [80]  # V100 and A100
TRITON_HEADERS = PACKAGES / "triton/backends/nvidia/include"


class Outcome(NamedTuple):
    status: int
    output: str
    report: dict  # see as_one_rank.py


class StandIn:
    def __init__(self, folder, capability):
        self.folder, self.caches, self.capability = folder, folder, capability
        (folder / "rest.c").write_text(
            "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in sorted(_functions_in_use()))
        )
        major, minor = map(int, torch.version.cuda.split("."))
        nccl = torch.cuda.nccl.version()
        constants = {
            "CAPABILITY": capability,
            "MEMORY_GIB": 16 if capability == 70 else 40,
            "RUNTIME_VERSION": 1_000 * major + 10 * minor,
            "NCCL_VERSION": 10_000 * nccl[0] + 100 * nccl[1] + nccl[2],
        }
        # The structures must be those of the runtime that torch was built for. Its package lacks some headers.
        runtime_headers = next(PACKAGES.glob("nvidia/*/include/driver_types.h")).parent
        command = ["gcc", "-O1", "-shared", "-fPIC", f"-I{runtime_headers}", f"-I{TRITON_HEADERS}"]
        command += [f"-D{name}={value}" for name, value in constants.items()]
        command += [HERE / "stand_in.cpp", "rest.c", "-lstdc++", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1"]
        subprocess.run(command, cwd=folder, check=True)
        (folder / "libcuda.so").symlink_to("libcuda.so.1")

    def command(self, *arguments, ranks=1, steps=0, report=os.devnull):
        """Return the command that runs bertforge as rank 0 of `ranks`, for `steps` steps (0 means all)."""
        variables = {
            "LD_PRELOAD": self.folder / "libcuda.so.1",
            "LD_LIBRARY_PATH": self.folder,
            "TRITON_LIBCUDA_PATH": self.folder,
            "TRITON_CACHE_DIR": self.caches / "triton",
            "TORCHINDUCTOR_CACHE_DIR": self.caches / "inductor",
            "TORCHINDUCTOR_COMPILE_THREADS": 1,
            "TORCH_NCCL_RANKS_PER_ROOT": ranks,  # otherwise NCCL's start-up would wait for the other ranks
            "DS_ACCELERATOR": "cuda",
            "HF_HUB_OFFLINE": 1,
        }
        settings = [f"{name}={value}" for name, value in variables.items()]
        program = [sys.executable, HERE / "as_one_rank.py", ranks, steps, report]
        return ["env", "--unset=CUDA_VISIBLE_DEVICES", *settings, *map(str, [*program, *arguments])]

    def run(self, *arguments, **options):
        report = self.folder / "report.json"
        report.write_text("{}")
        command = self.command(*arguments, report=report, **options)
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return Outcome(result.returncode, result.stdout, json.loads(report.read_text()))


def _functions_in_use():
    """Return the functions that torch imports from NVIDIA's libraries, and the driver's, which Triton looks up."""
    libraries = [PACKAGES / f"torch/lib/lib{name}.so" for name in ("torch_cuda", "c10_cuda", "torch_python")]
    libraries.append(PACKAGES / "torch/lib/libcaffe2_nvrtc.so")
    imported = subprocess.check_output(["nm", "--dynamic", "--undefined-only", *libraries], text=True)
    driver = re.findall(r"CUDAAPI (cu\w+)", (TRITON_HEADERS / "cuda.h").read_text())
    names = re.findall(r" ((?:(?:__)?cuda[A-Z]|cu[A-Z]|cublas|nccl)\w+)", imported)
    return {*names, *driver, *(f"{name}_v2" for name in driver)}
