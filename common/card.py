"""The model card: a README.md with the metadata that the Hugging Face Hub reads."""

from pydantic import BaseModel


class CardSettings(BaseModel, extra="forbid", frozen=True):
    language: str | None = None  # one code such as en, or several such as en,zh
    license: str | None = None
