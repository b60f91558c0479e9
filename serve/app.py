"""The HTTP routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ..common.errors import UserError
from ..data.readers.records import without_surrogates
from . import search
from .batcher import Overloaded
from .middleware import RequestGuard, error_response, overloaded
from .schemas import Answer, Answers, Correction, EmbeddingRequest, Facts, NewModel, Question, RerankRequest, TooLarge
from .service import NoSuchTask, Service, StoreFull

_STATUSES = {NoSuchTask: 404, TooLarge: 413, StoreFull: 507}


def make_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        housekeeping = asyncio.create_task(service.run_housekeeping())
        yield
        housekeeping.cancel()
        await service.save_samples()

    app, registry = FastAPI(title="bertforge", lifespan=lifespan, redoc_url=None), service.registry
    app.add_middleware(RequestGuard, settings=service.settings, metrics=service.metrics)

    @app.post("/predict", response_model=Answer | Answers)
    async def predict(question: Question) -> Response:
        answers = await service.answer(question)
        return JSONResponse({"predictions": answers} if question.batched else answers[0])

    @app.post("/v1/embeddings")
    async def embeddings(request: EmbeddingRequest) -> Response:
        return JSONResponse(await search.embeddings(service, request))

    @app.post("/rerank")
    async def rerank(request: RerankRequest) -> Response:
        return JSONResponse(await search.rerank(service, request))

    @app.post("/feedback", status_code=201)
    async def feedback(correction: Correction) -> Facts:
        return {"id": await service.add_correction(correction)}

    @app.get("/tasks")
    async def tasks() -> list[Facts]:
        return list(map(service.describe, registry.served.values()))

    @app.put("/tasks/{task}")
    def add_or_replace(task: str, new: NewModel) -> Facts:
        return service.describe(registry.put(task, new.model, new.backbone))

    @app.post("/tasks/{task}/rollback")
    def roll_back(task: str) -> Facts:
        return service.describe(registry.roll_back(service.served(task).release.task))

    @app.delete("/tasks/{task}", status_code=204)
    def remove(task: str) -> None:
        registry.remove(service.served(task).release.task)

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
        app.add_exception_handler(kind, _error_response)
    return app


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, Overloaded):
        return overloaded()
    if isinstance(error, RequestValidationError):  # FastAPI's default response would echo the input
        problems = (f"{'.'.join(map(str, one['loc']))[:80]!a}: {one['msg']}" for one in error.errors()[:3])
        return error_response(422, "; ".join(problems))
    return error_response(_STATUSES.get(type(error), 422), without_surrogates(str(error)))  # type: ignore[arg-type]
