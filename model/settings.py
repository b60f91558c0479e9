"""The encoder's shape, and the settings that select its architecture."""

from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

Arch = Literal["bert", "preln", "modern", "roberta", "xlm-roberta", "camembert", "distilbert"]
Extension = Literal["keep", "interpolate"]
Checkpointing = Literal["none", "selective", "full"]

ROBERTA_FAMILY = ("roberta", "xlm-roberta", "camembert")
LOCAL_RADIUS = 64
GLOBAL_EVERY = 3
MAX_POSITIONS = 65_536


class ModelSettings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    init_from: str | None = None
    new_vocabulary: bool = False
    arch: Arch = "modern"
    layers: int = Field(12, ge=1, le=256)
    source_layers: int | None = Field(None, ge=1)  # set if the user has changed the depth of a source
    hidden: int = Field(768, ge=2, le=16_384)
    heads: int = Field(12, ge=1)
    intermediate: int = Field(2_048, ge=1, le=65_536)
    max_positions: int = Field(512, ge=8, le=MAX_POSITIONS)
    dropout: float = Field(0.0, ge=0, lt=1)
    init_std: float = Field(0.02, gt=0, le=1)
    extension: Extension = "keep"
    rope_base: float = Field(160_000.0, gt=1)
    local_rope_base: float = Field(10_000.0, gt=1)
    norm_eps: float | None = Field(None, gt=0)
    segments: int = Field(2, ge=1, le=1_024)
    position_offset: int = Field(0, ge=0, le=2**20)  # RoBERTa's first position is the row after its padding id

    @model_validator(mode="after")
    def _shape_is_possible(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError(f"model.hidden={self.hidden} must be a multiple of model.heads={self.heads}")
        if self.arch == "distilbert" and self.norm_eps:
            raise ValueError("DistilBERT has no model.norm_eps of its own in transformers. Leave it out")
        if self.modern and self.head_size % 2:
            raise ValueError(f"rotary positions need an even model.hidden / model.heads, not {self.head_size}")
        return self

    @model_validator(mode="after")
    def _roberta_is_imported(self) -> Self:
        if self.roberta != bool(self.position_offset) or (self.roberta and not self.init_from):
            raise ValueError("RoBERTa, XLM-R, CamemBERT and their model.position_offset come only from model.init_from")
        return self

    @property
    def roberta(self) -> bool:
        return self.arch in ROBERTA_FAMILY

    @model_validator(mode="after")
    def _new_vocabulary_has_a_source(self) -> Self:
        if self.new_vocabulary and not self.init_from:
            raise ValueError("model.new_vocabulary=true replaces a source's vocabulary. Name one in model.init_from")
        return self

    @property
    def has_segments(self) -> bool:
        return self.arch not in ("modern", "distilbert")

    @property
    def has_pair_head(self) -> bool:
        return self.arch in ("bert", "preln")

    @property
    def modern(self) -> bool:
        """ModernBERT has rotary positions, GeGLU and local attention, and no biases, segments or pair head."""
        return self.arch == "modern"

    @property
    def pre_norm(self) -> bool:
        return self.arch in ("preln", "modern")

    @property
    def eps(self) -> float:
        return self.norm_eps or (1e-5 if self.modern else 1e-12)

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads

    def is_local(self, layer: int) -> bool:
        return self.modern and layer % GLOBAL_EVERY != 0
