"""The routes for search: vectors in the format of OpenAI's embeddings API, and reranking with a cross-encoder."""

import base64
from collections.abc import Callable

import numpy as np

from ..common.errors import UserError
from ..data.readers.records import without_surrogates
from ..tasks.kinds.labels import label_key
from .registry import ServedModel
from .schemas import EmbeddingRequest, Facts, Question, RerankRequest
from .service import NoSuchTask, Service

_RELEVANT = ("1", "label_1", "true", "yes", "relevant", "match")


async def embeddings(service: Service, request: EmbeddingRequest) -> Facts:
    task = _chosen(service, request.model, "an embedder", lambda served: served.kind.embeds).release.task
    answers = await service.answer(Question(text=request.input, task=task))
    vectors, tokens = [answer["embedding"] for answer in answers], sum(answer["tokens"] for answer in answers)
    if request.dimensions not in (None, len(vectors[0])):
        raise UserError(f"The vectors of {task} have {len(vectors[0])} dimensions. Leave out dimensions.")
    if request.encoding_format == "base64":
        vectors = [base64.b64encode(np.array(vector, "<f4").tobytes()).decode() for vector in vectors]
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": task, "version": answers[0]["version"], "usage": usage}


async def rerank(service: Service, request: RerankRequest) -> Facts:
    served = _chosen(service, request.task, "a cross-encoder that scores a pair", _scores_pairs)
    task, relevant = served.release.task, _relevant_class(served)
    question = Question(text=request.query, text_pair=request.documents, task=task, top_k=2 if relevant else 0)
    answers, results = await service.answer(question), []
    for index, (document, answer) in enumerate(zip(request.documents, answers, strict=True)):
        score = {one["label"]: one["probability"] for one in answer["top"]}[relevant] if relevant else answer["value"]
        shown = {"document": {"text": without_surrogates(document)}} if request.return_documents else {}
        results.append({"index": index, "relevance_score": score, **shown})
    results.sort(key=lambda result: -result["relevance_score"])
    return {"results": results[: request.top_n], "model": task, "version": answers[0]["version"]}


def _scores_pairs(served: ServedModel) -> bool:
    if served.kind.answer_field == "value":
        return served.spec.pairs is not False
    return bool(served.spec.pairs and _relevant_class(served))


def _relevant_class(served: ServedModel) -> str | None:
    """Return the label that means "relevant", if the model has two and one of them clearly does."""
    labels = served.spec.labels if served.kind.probabilities and len(served.spec.labels) == 2 else []
    return next((label for label in labels if label_key(label) in _RELEVANT), None)


def _chosen(service: Service, name: str | None, what: str, fits: Callable[[ServedModel], bool]) -> ServedModel:
    """Clients always send some model name. One that names no task means the only fitting model, if there is one."""
    tasks = service.registry.served
    fitting = [task for task, served in tasks.items() if fits(served)]
    if name in fitting:
        return tasks[name]
    if name not in tasks and (len(fitting) == 1 or (fitting and name is None)):
        return tasks[fitting[0]]
    choice = f"Name one of {', '.join(fitting)} as the model." if fitting else "This server has none."
    raise NoSuchTask(f"This route needs {what}. {choice}")
