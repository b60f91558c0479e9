"""Write the Slurm scripts, set up for this installation."""

import shlex
import sysconfig
from argparse import ArgumentParser, Namespace
from importlib.resources import files
from pathlib import Path

from ...common.files import new_directory
from ..options import DEFAULT


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("slurm"), metavar="DIR", help=f"where to write; {DEFAULT}")


def run(args: Namespace) -> None:
    with new_directory(args.out) as staging:
        for script in files("bertforge.slurm").iterdir():
            if script.name.endswith(".sh"):
                (staging / script.name).write_bytes(script.read_bytes())
        (staging / "site.sh").write_text(
            "# Read by each job before it starts: load modules and set variables here.\n"
            f'export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"\n'
        )
    print(f"Wrote {args.out}. Submit with: sbatch {args.out / 'pretrain_base.sh'}")
