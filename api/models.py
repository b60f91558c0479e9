"""Fine-tune a model, load one, and use it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common.errors import UserError
from ..common.files import local_path
from ..common.settings import Overrides, load_sections, parse_overrides
from ..data.manifest import MANIFEST
from ..data.settings import COMPARED_WORDS, HELD_OUT_ROWS, HUB_PREFIX, Inputs, Source
from ..tasks.examples import Example, Prediction
from ..tasks.request import Input, as_example
from ..tasks.settings import THRESHOLD, FinetuneSettings, ReadingSettings

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from transformers import PreTrainedModel, PreTrainedTokenizerFast

    from ..tasks.language_model.masked_lm import Candidate
    from ..tasks.predictor import Predictor


def finetune(
    model: str | Path,
    train: str | Path,
    out: str | Path,
    settings: Overrides = (),
    *,
    dev: str | Path | None = None,
    backbone: str | None = None,
) -> dict[str, Any]:
    """Fine-tune on a task file, or resume, and return the scores on the dev set."""
    out, resolved = local_path(out), load_sections(FinetuneSettings, settings, "finetune")
    from ..hub.export import hf_folder
    from ..hub.models import identity_of
    from ..tasks.files.columns import Expected
    from ..tasks.files.loading import read_task
    from ..tasks.finetune import job

    job.require_new_or_resumable(out)
    train_file = read_task(str(train), resolved.data)
    same_kind = resolved.data.model_copy(update={"task": train_file.kind})
    like_train = Expected(train_file.columns)
    dev_file = read_task(str(dev), same_kind, True, "validation", like_train) if dev else None
    with hf_folder(str(model), permanent=resolved.method.is_peft) as folder:
        return job.finetune(job.Job(folder, train_file, dev_file, out, resolved, backbone, identity_of(str(model))))


def load(model: str | Path, *, backbone: str | None = None) -> "Model":
    """Open RUN[@STEP], a fine-tuned model, a `transformers` folder or a Hub name. The weights load on first use."""
    from ..hub.models import has_task_head

    return Model(str(model), backbone, has_task_head(str(model)))


def compare(models: Sequence[str | Path], data: Inputs, *, words: int = COMPARED_WORDS) -> list[dict[str, Any]]:
    """Score masked language models on the same masked words of a text, and return a row for each."""
    from ..hub.models import load_masked_lm
    from ..tasks.language_model.compare import compare_models

    if _is_corpus(source := Source.of(data)):
        raise UserError(f"{source.inputs[0]} is a prepared corpus, which holds one tokenizer's ids. Give text files.")
    names = [str(models)] if isinstance(models, str | Path) else map(str, models)
    return compare_models({name: load_masked_lm(name) for name in names}, source, words)


def _is_corpus(source: Source) -> bool:
    return Path(source.inputs[0], MANIFEST).exists()


@dataclass
class Model:
    name: str
    backbone: str | None
    has_task_head: bool

    def predict(self, inputs: Iterable[Input], *, top_k: int = 0) -> list[Prediction]:
        """Each input is a text, a pair of texts, a question and its context, or a dict such as the server takes."""
        if isinstance(inputs, str | Mapping):
            raise UserError('predict takes a list of inputs, such as ["a text"].')
        return self._predictor.predict([self._predictor.checked(as_example(one)) for one in inputs], top_k)

    def predict_file(
        self,
        file: str | Path,
        settings: Overrides = (),
        *,
        out: str | Path | None = None,
        split: str = "test",
        top_k: int = 0,
    ) -> list[Prediction]:
        from ..tasks.apply import predict_file

        asked = load_sections(ReadingSettings, settings, "predict").data
        return predict_file(self._predictor, str(file), asked, split, local_path(out) if out else None, top_k)

    def embed(self, texts: Iterable[str], *, prefix: str = "") -> "NDArray[np.float32]":
        """Return a vector for each text, as the rows of an array."""
        import numpy as np

        from ..tasks.embed import embedded

        if isinstance(texts, str) or not (examples := list(map(Example, texts))):
            raise UserError('embed takes a list of texts, such as ["a text"].')
        return np.concatenate([vectors for _, vectors in embedded(self._embedder, examples, prefix)])

    def embed_file(
        self, file: str | Path, out: str | Path, settings: Overrides = (), *, split: str = "train", prefix: str = ""
    ) -> int:
        """Stream the vectors of a file's rows to `out`, and return their number."""
        from ..tasks.embed import embed_file

        asked = load_sections(ReadingSettings, settings, "embed").data
        return embed_file(self._embedder, str(file), asked, split, local_path(out), prefix)

    def fill_mask(self, text: str, top: int = 5) -> "list[list[Candidate]]":
        """Return the likeliest tokens for each [MASK] in the text, with their probabilities."""
        from ..tasks.language_model.masked_lm import fill_masks

        return fill_masks(*self._masked_lm, text, top)

    def evaluate(
        self,
        data: str | Path | Source,
        settings: Overrides = (),
        *,
        report: str | Path | None = None,
        seq_len: int | None = None,
        rows: int = HELD_OUT_ROWS,
        hide_later_pieces: bool = False,
        split: str | None = None,
        threshold: float = THRESHOLD,
    ) -> dict[str, Any]:
        """Score a task model on a labelled file, or a masked language model on a corpus, text or minimal pairs."""
        source = Source.of(data)
        if not split and source.split == "train" and (name := str(source.inputs[0])).startswith(HUB_PREFIX):
            from ..data.readers.arrow import evaluation_split

            split = evaluation_split(name)
        source = replace(source, split=split or source.split)
        if not self.has_task_head:
            if settings or report:
                raise UserError(f"{self.name} has no head for a task, so it takes no settings and gives no --report.")
            from ..data.scoring.pair_files import read_pairs
            from ..tasks.language_model.masked_lm import evaluate_pairs, evaluate_text

            if not _is_corpus(source) and not source.text_field and (pairs := read_pairs(source)):
                return evaluate_pairs(*self._masked_lm, pairs, hide_later_pieces)
            if hide_later_pieces:
                raise UserError("--hide-later-pieces is for minimal pairs, with sentence_good and sentence_bad.")
            return evaluate_text(*self._masked_lm, source, seq_len, rows)
        from ..tasks.apply import evaluate_file

        overrides = {"data.text": source.text_field, "data.encoding": source.encoding} | parse_overrides(settings)
        asked = load_sections(ReadingSettings, overrides, "evaluate").data
        return evaluate_file(
            self._predictor,
            str(source.inputs[0]),
            asked,
            source.split,
            local_path(report) if report else None,
            threshold,
        )

    @cached_property
    def _predictor(self) -> "Predictor":
        from ..common.devices import best_device
        from ..tasks.models.opening import open_task_model
        from ..tasks.predictor import Predictor

        if not self.has_task_head:
            raise UserError(f"{self.name} has no head for a task. Give it one with `bertforge finetune`.")
        return Predictor(open_task_model(self.name, best_device(), self.backbone))

    @cached_property
    def _embedder(self) -> "Predictor":
        from ..common.devices import best_device
        from ..hub.export import hf_folder
        from ..tasks.embed import open_embedder

        with hf_folder(self.name, permanent=False) as folder:
            return open_embedder(folder, best_device(), self.backbone)

    @cached_property
    def _masked_lm(self) -> "tuple[PreTrainedModel, PreTrainedTokenizerFast]":
        from ..hub.models import load_masked_lm

        return load_masked_lm(self.name)
