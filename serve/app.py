"""The routes, and the server that runs them."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ..data.errors import UserError
from .batcher import Overloaded
from .guard import Guard, overloaded, refusal
from .schemas import Answer, Answers, Correction, Facts, NewModel, Question, TooLarge
from .service import NoSuchTask, Service, StoreFull
from .settings import DRAIN_SECONDS, ServeSettings

_STATUSES = {NoSuchTask: 404, TooLarge: 413, StoreFull: 507}
_BACKLOG = 2_048


def make_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        housekeeping = asyncio.create_task(service.keep_house())
        yield
        housekeeping.cancel()
        await service.save_samples()

    app, catalogue = FastAPI(title="bertforge", lifespan=lifespan, redoc_url=None), service.catalogue
    app.add_middleware(Guard, settings=service.settings, metrics=service.metrics)

    @app.post("/predict", response_model=Answer | Answers)
    async def predict(question: Question) -> Response:
        answers = await service.answer(question)
        return JSONResponse({"predictions": answers} if question.batched else answers[0])

    @app.post("/feedback", status_code=201)
    async def feedback(correction: Correction) -> Facts:
        return {"id": await service.take(correction)}

    @app.get("/tasks")
    async def tasks() -> list[Facts]:
        return list(map(service.describe, catalogue.served.values()))

    @app.put("/tasks/{task}")
    def add_or_replace(task: str, new: NewModel) -> Facts:
        return service.describe(catalogue.put(task, new.model, new.backbone))

    @app.post("/tasks/{task}/rollback")
    def roll_back(task: str) -> Facts:
        return service.describe(catalogue.roll_back(service.served(task).release.task))

    @app.delete("/tasks/{task}", status_code=204)
    def remove(task: str) -> None:
        catalogue.remove(service.served(task).release.task)

    @app.get("/health")
    async def health() -> Facts:
        return {"status": "ok"}

    @app.get("/ready")
    async def ready() -> Facts:
        if service.batcher.full:
            raise Overloaded
        return {"status": "ready"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for kind in (UserError, Overloaded, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, Overloaded):
        return overloaded()
    if isinstance(error, RequestValidationError):  # FastAPI's own answer would send the input back
        problems = (f"{'.'.join(map(str, one['loc']))[:80]!a}: {one['msg']}" for one in error.errors()[:3])
        return refusal(422, "; ".join(problems))
    return refusal(_STATUSES.get(type(error), 422), str(error))  # type: ignore[arg-type]


def bind(settings: ServeSettings) -> socket.socket:
    """Before the models load, so that a taken port shows at once."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[
            0
        ]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {settings.host}, port {settings.port}: {error}. Try another.") from error
    return listener


def run(service: Service, listener: socket.socket) -> None:
    """Until SIGTERM or SIGINT, and then until the open requests are answered."""
    config = uvicorn.Config(
        make_app(service),
        http="h11",  # unlike httptools, it limits the size of headers
        ws="none",
        access_log=False,
        log_level="warning",
        backlog=_BACKLOG,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it has drained, which would make that look like a kill.
    signal.signal(signal.SIGTERM, server.handle_exit)
    gc.freeze()  # going through all that the libraries hold would stop every request for a fifth of a second
    sys.setswitchinterval(5e-4)  # a model's thread waits so long for the interpreter after each operation
    server.run([listener])
