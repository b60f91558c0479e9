"""Let one live job at a time write to a directory, on any file system, without relying on flock or on clocks.

A job takes the lock by creating the next numbered file in .lock/, which only one job can do; the highest number holds
the lock. The holder keeps rewriting its file as a heartbeat, so a file that stops changing belongs to a dead job.
"""

import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from .errors import UserError

HEARTBEAT_SECONDS = 2.0
STALE_SECONDS = 30.0


class Holder(BaseModel, frozen=True):
    name: str
    machine: str
    pid: int
    started: int
    folder: int = 0  # the inode of .lock/, which differs in a copy of the directory
    token: str = ""
    beat: str = ""


class InUse(UserError):
    pass


class DirectoryLock:
    def __init__(self, directory: Path, alternative: str = "choose another run.dir") -> None:
        self._directory, self._folder, self._alternative = directory, directory / ".lock", alternative
        self._number, self._inode, self._token = 0, 0, os.urandom(16).hex()
        self._closing = threading.Event()
        self._beating = threading.Thread(target=self._heartbeat, name="lock", daemon=True)

    def acquire(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        last, self._inode = self._highest(), self._folder.stat().st_ino
        if holder := self._live_holder(last):
            raise self._in_use(holder)
        try:
            with (self._folder / str(last + 1)).open("x") as file:
                file.write(self._description())
        except FileExistsError:
            raise self._in_use("another job") from None
        self._number = last + 1
        self.require_held()
        for path in self._files():
            if int(path.stem) <= last:
                path.unlink(missing_ok=True)
        self._beating.start()

    def require_held(self) -> None:
        """Call this before writing. The directory may have been moved, or taken over while this job was frozen."""
        highest = self._highest()
        if highest <= self._number and not self._is_own_file():
            raise InUse(
                f"{self._directory} was moved, removed or replaced, so this job stops without writing to it. "
                "If you moved it, run the command again with its new path."
            )
        if highest != self._number:
            raise InUse(f"Another job has taken over {self._directory}, so this job stops without writing to it.")

    def live_holder(self) -> str | None:
        """Name the job that holds the lock, if any. This waits STALE_SECONDS if a holder on another machine died."""
        return self._live_holder(self._highest())

    def close(self) -> None:
        if self._beating.is_alive():
            self._closing.set()
            self._beating.join()
            with suppress(OSError):
                if self._is_own_file():
                    (self._folder / str(self._number)).rename(self._folder / f"{self._number}.released")

    def _is_own_file(self) -> bool:
        """A new directory at the same path numbers its locks from 1 again, so the number alone proves nothing."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return self._token in (self._folder / str(self._number)).read_text(errors="replace")
        return False

    def _live_holder(self, number: int) -> str | None:
        path = self._folder / str(number)
        try:
            first = path.read_bytes()
            holder = _parse(first)
            if holder and holder.machine == _machine():
                if _start_time(holder.pid) != holder.started:
                    return None
                if holder.folder in (0, self._folder.stat().st_ino):
                    return holder.name
            deadline = time.monotonic() + STALE_SECONDS
            while time.monotonic() < deadline:
                time.sleep(0.2)
                if path.read_bytes() != first:
                    return holder.name if holder else "another job"
        except FileNotFoundError:
            pass
        return None

    def _heartbeat(self) -> None:
        while not self._closing.wait(HEARTBEAT_SECONDS):
            # Writing in place and at a constant length works on a full disk. On NFS, closing publishes the change.
            with suppress(OSError), (self._folder / str(self._number)).open("r+", errors="replace") as file:
                if self._token in file.read():
                    file.seek(0)
                    file.write(self._description())

    def _description(self) -> str:
        job = f" (Slurm job {os.environ['SLURM_JOB_ID']})" if "SLURM_JOB_ID" in os.environ else ""
        holder = Holder(
            name=f"process {os.getpid()} on {socket.gethostname()}{job}",
            machine=_machine(),
            pid=os.getpid(),
            started=_start_time(os.getpid()) or 0,
            folder=self._inode,
            token=self._token,
            beat=os.urandom(8).hex(),
        )
        return holder.model_dump_json()

    def _files(self) -> list[Path]:
        return [path for path in self._folder.glob("*") if path.stem.isdecimal()]

    def _highest(self) -> int:
        return max((int(path.stem) for path in self._files()), default=0)

    def _in_use(self, holder: str) -> InUse:
        return InUse(f"{self._directory} is in use by {holder}. Stop that job, or {self._alternative}.")


def _parse(content: bytes) -> Holder | None:
    with suppress(ValueError):
        return Holder.model_validate_json(content)
    return None


def _machine() -> str:
    """Identify the host, boot, PID namespace and user: the scope within which a process id can be looked up."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()} {os.getuid()}"


def _start_time(pid: int) -> int | None:
    """Return a process's start time in ticks since boot, which exposes a reused process id, or None if it is dead."""
    with suppress(FileNotFoundError, ProcessLookupError):
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if state == "Z" else int(fields[18])
    return None
