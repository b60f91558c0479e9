"""The model card: a README.md with the metadata that the Hugging Face Hub reads. It names no local path."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from .files import replace_text

if TYPE_CHECKING:  # huggingface_hub is imported on first use, because every command loads the settings
    from huggingface_hub import ModelCard

README = "README.md"


class CardSettings(BaseModel, extra="forbid", frozen=True):
    language: str | None = None  # one code such as en, or several such as en,zh
    license: str | None = None

    def metadata(self) -> dict[str, Any]:
        languages = [code.strip() for code in (self.language or "").split(",") if code.strip()]
        return {name: value for name, value in {"language": languages, "license": self.license}.items() if value}


def write_card(folder: Path, body: str, **metadata: Any) -> None:
    from huggingface_hub import ModelCardData

    header = ModelCardData(**metadata, tags=["bertforge"]).to_yaml()
    replace_text(folder / README, f"---\n{header}\n---\n\n{body}")


def update_card(folder: Path, settings: CardSettings) -> None:
    """Put the settings that are given into an existing card, and keep the rest, which its owner may have edited."""
    given = settings.metadata()
    if given and (card := _read_card(folder)) and any(card.data.get(name) != given[name] for name in given):
        for name, value in given.items():
            card.data[name] = value
        replace_text(folder / README, card.content)


def stated_metadata(folder: Path) -> dict[str, Any]:
    """Return what a folder's card says that also holds for a converted copy of its model."""
    if (card := _read_card(folder)) is None:
        return {}
    return {name: value for name in ("base_model", *CardSettings.model_fields) if (value := card.data.get(name))}


def _read_card(folder: Path) -> "ModelCard | None":
    import yaml
    from huggingface_hub import ModelCard

    with suppress(OSError, ValueError, yaml.YAMLError):
        return ModelCard((folder / README).read_text(encoding="utf-8"), ignore_metadata_errors=True)
    return None


def hub_id(source: str) -> str | None:
    """Return `source` if it names a model that was downloaded from the Hub.

    Its form cannot tell: runs/base looks like a Hub name, and that folder may have been moved since.
    """
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # not of the form of a Hub name
        if not Path(source).exists() and isinstance(try_to_load_from_cache(source, "config.json"), str):
            return source
    return None


def code_span(text: str) -> str:
    """Quote any text for a cell of a Markdown table, so that none of it is read as Markdown or HTML."""
    text = " ".join(text.split()).replace("|", r"\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def fact_table(facts: dict[str, str]) -> str:
    return "| Fact | Value |\n|---|---|\n" + "\n".join(f"| {name} | {value} |" for name, value in facts.items())
