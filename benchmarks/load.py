"""A server in a process of its own, and many clients that cost it little of the cores."""

import asyncio
import csv
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import httpx

UPDATE_CLIENTS = 4
BERTFORGE = Path(sys.executable).with_name("bertforge")


class Exchange(NamedTuple):
    text: str
    ended: float
    seconds: float
    answer: dict | None  # None for an error


@contextmanager
def server(*command: object) -> Iterator[int]:
    """Its port on loopback."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(next(line for line in process.stdout if line.startswith("Listening")).split(":")[2].split(",")[0])
        finally:
            process.terminate()


def ask(port: int, texts: list[str], clients: int, go_on: Callable[[], bool]) -> list[Exchange]:
    """Each client sends its next text as soon as it has its answer."""
    exchanges, queue = [], cycle(texts)

    async def client() -> None:
        writer = None
        while go_on():
            text, start, answer, head = next(queue), time.perf_counter(), None, b"connection: close"
            body = json.dumps({"text": text}).encode()
            try:
                async with asyncio.timeout(30):
                    if writer is None:
                        reader, writer = await asyncio.open_connection("127.0.0.1", port)
                    request = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                    writer.write(request + b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
                    head = (await reader.readuntil(b"\r\n\r\n")).lower()
                    content = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                    answer = json.loads(content) if head.split()[1] == b"200" else None
            except (OSError, EOFError):
                head = b"connection: close"
            exchanges.append(Exchange(text, time.perf_counter(), time.perf_counter() - start, answer))
            if writer and b"connection: close" in head:
                writer.close()
                writer = None
        if writer:
            writer.close()

    async def everyone() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(everyone())
    return exchanges


def answers(client: httpx.Client, texts: list[str]) -> list[dict]:
    batches = (texts[start : start + 200] for start in range(0, len(texts), 200))
    return [one for batch in batches for one in client.post("/predict", json={"text": batch}).json()["predictions"]]


def read_sheet(path: Path) -> list[dict]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def update_under_load(client: httpx.Client, port: int, texts: list[str], arguments: list[str]) -> None:
    """Run `bertforge update` while clients ask, until the server has switched."""
    first, done = client.get("/tasks").json(), threading.Event()
    with ThreadPoolExecutor() as pool:
        load = pool.submit(ask, port, texts, UPDATE_CLIENTS, lambda: not done.is_set())
        released = not subprocess.run([BERTFORGE, "update", *arguments]).returncode
        while released and client.get("/tasks").json() == first:
            done.wait(0.5)
        done.wait(2)
        done.set()
    versions = Counter(one.answer["version"] if one.answer else "failed" for one in load.result())
    print("Requests during the update:", versions, flush=True)
