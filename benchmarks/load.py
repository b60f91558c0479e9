"""A server in a process of its own, and many clients that cost it little of the cores."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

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
