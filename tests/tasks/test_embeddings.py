"""Embedders, against sentence-transformers."""

import json
import random

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sklearn.metrics import ndcg_score
from task_support import COLOURS, filler, read, save_encoder, scores_of, task_rows, tune, write_rows

from bertforge import api
from bertforge.common.errors import UserError
from bertforge.tasks import embed
from bertforge.tasks.examples import Example
from bertforge.tasks.kinds import get_kind
from bertforge.tasks.scores import score

TEXTS = ["the red list", "", " A Name [SEP] twice ", "blue " * 200, "中文 value"]
PARTNERS = {"red": "0 0", "blue": "5 5", "grey": "9 9"}


def rows_of(layout, count=150, seed=0):
    rng, rows = random.Random(seed), []
    for _ in range(count):
        colour, other = rng.sample(list(PARTNERS), 2)
        text, matches = " ".join([*filler(rng), colour]), rng.random() < 0.5
        rows.append(
            {
                "pairs": {"question": text, "answer": PARTNERS[colour]},
                "triplets": {"anchor": text, "positive": PARTNERS[colour], "negative": PARTNERS[other]},
                "scores": {"text1": text, "text2": PARTNERS[colour if matches else other], "score": 5 * matches},
                "classes": {"text": text, "label": colour},
            }[layout]
        )
    return rows


@pytest.mark.parametrize(
    ("layout", "metric", "least", "method"),
    [
        ("pairs", "recall@1", 0.95, "full"),
        ("triplets", "recall@1", 0.85, "lora"),
        ("scores", "spearman", 0.8, "full"),
        ("classes", "ndcg@10", 0.95, "full"),
    ],
)
def test_each_layout_is_learnt_and_opens_in_sentence_transformers(
    tmp_path, cli, encoder, layout, metric, least, method
):
    model, train = tmp_path / "model", write_rows(tmp_path / "a.jsonl", rows_of(layout))
    tune(cli, encoder, train, model, f"data.task=embedding method.name={method} train.epochs=5")
    test = write_rows(tmp_path / "b.jsonl", rows_of(layout, 60, seed=1))
    assert scores_of(cli, model, test, "--report", tmp_path / "report")[metric] > least
    assert (tmp_path / "report/errors.csv").stat().st_size < 10_000
    ours = api.load(model).embed(TEXTS)
    np.testing.assert_allclose(ours, SentenceTransformer(str(model)).encode(TEXTS), atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), 1, atol=1e-4)


@pytest.mark.parametrize("mode", ["cls", ("max", "mean"), ("weightedmean", "cls")])
def test_a_models_own_pooling_prompt_and_length_are_respected_and_kept(tmp_path, cli, encoder, mode):
    pooling = modules.Pooling(32, mode)
    steps = [
        modules.Transformer(str(encoder), max_seq_length=20),
        pooling,
        modules.Dense(pooling.pooling_output_dimension, 8),
    ]
    public = SentenceTransformer(modules=steps, prompts={"query": "name: "}, default_prompt_name="query")
    public.save(str(tmp_path / "public"), create_model_card=False)
    np.testing.assert_allclose(api.load(tmp_path / "public").embed(TEXTS), public.encode(TEXTS), atol=1e-4)
    train = write_rows(tmp_path / "a.jsonl", rows_of("triplets", 30))
    tune(cli, tmp_path / "public", train, tmp_path / "tuned", "optimizer.lr=1e-9")
    expected = public.encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(SentenceTransformer(str(tmp_path / "tuned")).encode(TEXTS), expected, atol=1e-4)
    np.testing.assert_allclose(api.load(tmp_path / "tuned").embed(TEXTS), expected, atol=1e-4)


def test_a_module_of_another_package_is_refused(tmp_path, tokenizer):
    entries = [{"path": "", "type": "sentence_transformers.models.Transformer"}, {"path": "x", "type": "own.Pooling"}]
    (save_encoder(tmp_path, tokenizer) / "modules.json").write_text(json.dumps(entries))
    with pytest.raises(UserError, match=r"own\.Pooling"):
        api.load(tmp_path).embed(["a"])


def test_a_file_is_streamed_in_order_whatever_its_size(tmp_path, cli, reference, monkeypatch):
    monkeypatch.setattr(embed, "CHUNK", 7)
    monkeypatch.setattr("bertforge.tasks.files.rows.MAX_WHOLE_FILE", 100)
    texts = [row["text"] for row in task_rows("classification", 120)] + TEXTS
    file = write_rows(tmp_path / "a.jsonl", [{"id": n, "text": text} for n, text in enumerate(texts)])
    status, output = cli("embed", reference, file, "--out", tmp_path / "a.npy")
    assert status == 0 and "125 vectors" in output and "Of 1 text, the model reads only" in output
    expected = SentenceTransformer(str(reference / "export")).encode(texts)
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), expected, atol=1e-4)
    assert "already exists" in cli("embed", reference, file, "--out", tmp_path / "a.npy")[1]
    cli("embed", reference, file, "--out", tmp_path / "b.jsonl")
    last = json.loads((tmp_path / "b.jsonl").read_text().splitlines()[-1])
    assert last == {"place": "line 125", "id": "124", "embedding": pytest.approx(expected[-1], abs=1e-4)}
    file.write_text(file.read_text() + "{")
    assert "line 126" in cli("embed", reference, file, "--out", tmp_path / "c.npy")[1]
    assert not list(tmp_path.glob("*c.npy*"))


def test_retrieval_scores_are_those_of_scikit_learn():
    vectors, labels = np.random.default_rng(0).normal(size=(40, 4)), np.arange(40) % 3
    examples = [Example(str(n), label=list(COLOURS)[label]) for n, label in enumerate(labels)]
    found = score("embedding", examples, [{"embedding": vector, "confidence": None} for vector in vectors]).scores
    units, others = vectors / np.linalg.norm(vectors, axis=1, keepdims=True), ~np.eye(40, dtype=bool)
    cosines, relevant = ((matrix[others]).reshape(40, 39) for matrix in (units @ units.T, labels[:, None] == labels))
    assert found["ndcg@10"] == pytest.approx(ndcg_score(relevant, cosines, k=10))
    assert found["recall@1"] == pytest.approx(relevant[range(40), cosines.argmax(axis=1)].mean())


def test_a_text_of_the_same_class_is_no_negative():
    kind, vectors = get_kind("embedding"), torch.ones(4, 3)
    encoded = type("Encoded", (), {"windows": [None, None]})
    for labels, loss in (("xx", 0), ("xy", np.log(2))):
        targets = [one for label in labels for one in kind.targets(Example("a", "b", label), encoded, {})]
        assert float(kind.loss(vectors, targets)) == pytest.approx(loss, abs=1e-5)


def test_pairs_with_words_as_labels_are_not_taken_for_matches(tmp_path):
    with pytest.raises(UserError, match="'contradiction', is no score"):
        read(tmp_path, "a.csv", "premise,hypothesis,label\na,b,contradiction\n", task="embedding")
    assert read(tmp_path, "b.csv", "Query,Positive\na first,a second\n").kind == "embedding"


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2", "FacebookAI/roberta-base"]
)
def test_public_models_give_their_own_vectors(name):
    texts = [*TEXTS, "word " * 600, "  Two lines\nof text. "]
    np.testing.assert_allclose(api.load(name).embed(texts), SentenceTransformer(name).encode(texts), atol=1e-4)


@pytest.mark.hub
def test_a_public_reranker_scores_pairs(tmp_path):
    (tmp_path / "a.csv").write_text(
        "query,passage\nwho wrote Hamlet,Shakespeare wrote Hamlet.\nwho wrote Hamlet,Cats purr."
    )
    model = api.load("cross-encoder/ms-marco-MiniLM-L6-v2")
    for settings in ([], ["data.text=query"]):
        right, wrong = (row["value"] for row in model.predict_file(tmp_path / "a.csv", settings))
        assert right > 5 and wrong < -5
    with pytest.raises(UserError, match="takes two texts"):
        model.predict(["who wrote Hamlet"])
