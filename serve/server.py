"""Start the server, and run it until it is stopped."""

import gc
import logging
import signal
import socket
import sys
from contextlib import ExitStack

import uvicorn

from ..common.devices import best_device, keep_freed_memory
from ..common.errors import UserError
from .app import make_app
from .connections import HeaderDeadline
from .registry import Registry, log
from .service import Service
from .settings import DRAIN_SECONDS, SHORTEST_TOKEN, UNREAD_SECONDS, ServeSettings, is_loopback
from .store import Store

_BACKLOG = 2_048


def serve(models: dict[str, str], backbone: str | None, reset: bool, settings: ServeSettings) -> None:
    _check_tokens(settings)
    with _bind(settings) as listener, ExitStack() as stack:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        keep_freed_memory()
        store = Store(settings.state, create=True)
        stack.enter_context(store.lock_for_server())
        registry = Registry(store, settings.models_folder, best_device())
        settings.models_folder.mkdir(parents=True, exist_ok=True)
        registry.start(models, backbone, reset)
        for task, served in registry.served.items():
            remark = (
                ""
                if served.spec.dev_outputs or served.kind.embeds
                else " It was not fine-tuned here: no calibration, no drift test."
            )
            print(f"Task {task}: {served.spec.kind}, version {served.release.version}.{remark}")
        listener.listen()
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        print(f"Listening on {url}, with its routes at /docs.", flush=True)
        _run(Service(registry, settings), listener)


def _check_tokens(settings: ServeSettings) -> None:
    advice = "Make one with: export {}=$(openssl rand -hex 24)".format
    if not is_loopback(settings.host) and not settings.token:
        raise UserError(f"Others can reach {settings.host}, so it needs a token. {advice('BERTFORGE_TOKEN')}")
    for name, token in (("BERTFORGE_TOKEN", settings.token), ("BERTFORGE_ADMIN_TOKEN", settings.admin_token)):
        if token and len(token.strip()) < SHORTEST_TOKEN:
            raise UserError(f"{name} must have at least {SHORTEST_TOKEN} characters. {advice(name)}")


def _bind(settings: ServeSettings) -> socket.socket:
    """Bind before the models load, so that a port in use is reported at once."""
    try:
        addresses = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = addresses[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1_000 * UNREAD_SECONDS)
        listener.bind(address)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {settings.host}, port {settings.port}: {error}. Try another.") from error
    return listener


def _run(service: Service, listener: socket.socket) -> None:
    """Serve until SIGTERM or SIGINT, then finish the open requests."""
    config = uvicorn.Config(
        make_app(service),
        http=HeaderDeadline,
        ws="none",
        access_log=False,
        log_level="warning",
        backlog=_BACKLOG,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again after draining, which would make a clean shutdown look like a kill.
    signal.signal(signal.SIGTERM, server.handle_exit)
    gc.freeze()  # a full collection over the libraries' objects would stall all requests for 0.2 seconds
    sys.setswitchinterval(5e-4)  # a model thread may wait this long for the GIL after each torch operation
    server.run([listener])
