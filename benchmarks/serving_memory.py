"""The server's peak memory under floods of the largest requests that it allows.

python benchmarks/serving_memory.py MODEL [--requests N] [--characters N]
"""

import argparse
import asyncio
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

from load import BERTFORGE, server

from bertforge.serve.settings import MAX_BODY_BYTES, MAX_REQUEST_CHARACTERS, MAX_REQUEST_TEXTS


def floods(characters: int) -> dict[str, bytes]:
    requests = {
        "One English text": {"text": ("the card has not arrived " * characters)[:characters]},
        "A token for each character": {"text": "中" * characters},
        "The most texts": {"text": ["中" * (characters // MAX_REQUEST_TEXTS)] * MAX_REQUEST_TEXTS},
        "Characters that NFKC expands": {"text": "\ufdfa" * (characters // 9)},
        "JSON that parses into many objects": {"text": [[]] * (MAX_BODY_BYTES // 4 - 10)},
    }
    return {name: json.dumps(request).encode().ljust(MAX_BODY_BYTES) for name, request in requests.items()}


async def send(port: int, body: bytes) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    writer.write(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
    try:
        return (await reader.readline())[9:12].decode() or "closed"
    except ConnectionError:
        return "closed"
    finally:
        writer.transport.abort()


async def flood(port: int, body: bytes, requests: int) -> Counter:
    return Counter(await asyncio.gather(*(send(port, body) for _ in range(requests))))


def peak_megabytes() -> float:
    """Of this script's only child process, the server."""
    (child,) = (pid for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split())
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child}/status").read_text())[1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--requests", type=int, default=600)
    parser.add_argument("--characters", type=int, default=MAX_REQUEST_CHARACTERS)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as state,
        server(BERTFORGE, "serve", args.model, "--port=0", f"--state={state}") as port,
    ):
        print(f"| Requests | Responses | Peak so far, MB |\n|---|---|---|\n| None | | {peak_megabytes():,.0f} |")
        for name, body in floods(args.characters).items():
            statuses = dict(asyncio.run(flood(port, body, args.requests)))
            print(f"| {name} | {statuses} | {peak_megabytes():,.0f} |", flush=True)


if __name__ == "__main__":
    main()
