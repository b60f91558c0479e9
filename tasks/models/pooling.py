"""The modules that turn token vectors into one for the text, read and written as `sentence-transformers` does."""

import json
from pathlib import Path
from typing import Any

from sentence_transformers.sentence_transformer import modules
from torch import Tensor, nn

from ...common.errors import UserError
from ...data.tokenizer.load import loading
from .model_files import read_json
from .spec import MODULES, Spec

_ENCODER_CONFIG, _MODEL_CONFIG = "sentence_bert_config.json", "config_sentence_transformers.json"
_KNOWN = ("Pooling", "Dense", "LayerNorm", "Normalize")
# Every version of the library, and most other servers, read these older keys.
_MODE_KEYS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


class Pooling(nn.Module):
    """A model that states no pooling gets the mean of its tokens. Fine-tuning leaves these modules unchanged."""

    def __init__(self, model: str, hidden: int) -> None:
        super().__init__()
        _, *listed = read_json(model, MODULES) or [None]
        self.steps = nn.Sequential(*(_load(model, entry) for entry in listed)) or nn.Sequential(modules.Pooling(hidden))
        self.requires_grad_(False)
        self._config, self._encoder = read_json(model, _MODEL_CONFIG) or {}, read_json(model, _ENCODER_CONFIG) or {}
        if self._prefix and not all(getattr(step, "include_prompt", True) for step in self.steps):
            raise UserError(f"{model} leaves its prompt out of the pooling, which bertforge cannot. Use another model.")

    def forward(self, tokens: Tensor, attention_mask: Tensor) -> Tensor:
        vectors: Tensor = self.steps({"token_embeddings": tokens, "attention_mask": attention_mask})[
            "sentence_embedding"
        ]
        return vectors[:, : self._config.get("truncate_dim")]

    @property
    def _prefix(self) -> str:
        return str((self._config.get("prompts") or {}).get(self._config.get("default_prompt_name")) or "")

    def completed(self, spec: Spec, longest: int) -> Spec:
        """Add to the Spec how the model prepares a text."""
        window = spec.window or min(longest, self._encoder.get("max_seq_length") or longest)
        lowercase = bool(self._encoder.get("do_lower_case"))
        return spec.model_copy(update={"window": window, "prefix": self._prefix, "lowercase": lowercase})

    def normalize(self) -> None:
        """Give vectors of length 1, so that a dot product is the cosine that training optimises."""
        if not isinstance(self.steps[-1], modules.Normalize):
            self.steps.append(modules.Normalize())

    def save(self, folder: Path, spec: Spec) -> None:
        names = ["Transformer", *(type(step).__name__ for step in self.steps)]
        paths = [f"{index}_{name}" if index else "" for index, name in enumerate(names)]
        for step, path in zip(self.steps, paths[1:], strict=True):
            (folder / path).mkdir()
            if isinstance(step, modules.Pooling):
                _write(folder / path / "config.json", _older_config(step))
            elif not isinstance(step, modules.Normalize):
                step.save(str(folder / path))  # type: ignore[operator]
        entries = [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{name}"}
            for index, (name, path) in enumerate(zip(names, paths, strict=True))
        ]
        _write(folder / MODULES, entries)
        _write(folder / _ENCODER_CONFIG, {"max_seq_length": spec.window, "do_lower_case": spec.lowercase})
        _write(folder / _MODEL_CONFIG, {key: value for key, value in self._config.items() if key != "__version__"})


def _load(model: str, entry: dict[str, str]) -> Any:
    """Never import the class that the file names, which could be any code."""
    package, _, name = entry["type"].rpartition(".")
    if (
        name not in _KNOWN
        or package.partition(".")[0] != "sentence_transformers"
        or ".." in Path("/", entry["path"]).parts
    ):
        raise UserError(f"{model} has the module {entry['type']}. bertforge runs only {', '.join(_KNOWN)}.")
    with loading(model, "model"):
        return (
            modules.Normalize()
            if name == "Normalize"
            else getattr(modules, name).load(model, entry["path"].lstrip("/"))
        )


def _older_config(pooling: modules.Pooling) -> dict[str, Any]:
    modes = [pooling.pooling_mode] if isinstance(pooling.pooling_mode, str) else list(pooling.pooling_mode)
    if modes != [mode for mode in _MODE_KEYS if mode in modes]:  # the older keys have no order
        return dict(pooling.get_config_dict())
    flags = {f"pooling_mode_{key}": mode in modes for mode, key in _MODE_KEYS.items()}
    return {"word_embedding_dimension": pooling.embedding_dimension, **flags, "include_prompt": pooling.include_prompt}


def _write(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2), encoding="utf-8")
