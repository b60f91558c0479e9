"""Open and verify a prepared corpus."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from tokenizers import Tokenizer

from ..common.errors import UserError, suggestion
from ..common.files import checksum
from .manifest import FORMAT_VERSION, HOW_TO_FIX, MANIFEST, SPLITS, TOKENIZER, Manifest, Shard, SplitName
from .page_checksums import checksum_file
from .settings import DataSettings
from .shard_reader import ShardReader

CHINESE_THRESHOLD = 0.02  # a corpus counts as Chinese above this fraction of Chinese characters


@dataclass(frozen=True)
class Corpus:
    path: Path
    manifest: Manifest
    cache: Path | None = None  # a run directory, which holds the checksum files that the corpus lacks

    @property
    def tokenizer_dir(self) -> Path:
        return self.path / TOKENIZER

    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self.tokenizer_dir / "tokenizer.json"))

    def checksums_of(self, shard: Shard) -> Path | None:
        files = (checksum_file(folder, shard) for folder in (self.path, self.cache) if folder)
        return next((file for file in files if file.exists()), None)

    def reader(self, shard: Shard) -> ShardReader:
        return ShardReader(self.path / shard.file, shard, self.checksums_of(shard))

    def require_training_text(self) -> None:
        if not self.manifest.splits["train"]:
            raise UserError(f"The corpus {self.path} has nothing to train on. Prepare it with a smaller --held-out.")

    def require_compatible(self, settings: DataSettings) -> None:
        manifest = self.manifest

        def lacks(what: str, option: str) -> UserError:
            return UserError(
                f"The corpus {self.path} does not mark {what}. Prepare it again with {option}:\n"
                f"  bertforge prepare TEXT... --tokenizer {self.tokenizer_dir} {option} --out NEW"
            )

        self.require_training_text()
        chinese = manifest.chinese_share > CHINESE_THRESHOLD
        if settings.masking != "token" and chinese and not manifest.chinese_words:
            raise lacks(f"Chinese words, so data.masking={settings.masking} would not find them", "--chinese-words")
        if settings.pair_task == "none":
            return
        if not manifest.sentences:
            raise lacks(f"sentences, which data.pair_task={settings.pair_task} needs", "--sentences")
        if manifest.sentences < 1.1 * manifest.documents or (
            settings.pair_task == "nsp" and manifest.count_documents("train") < 2
        ):
            raise UserError(
                f"data.pair_task={settings.pair_task} needs several documents of several sentences, and {self.path} "
                f"has {manifest.sentences:,} sentences in {manifest.documents:,} documents. If its text has one "
                "sentence per line, prepare it with --text-unit block. Or set data.pair_task=none."
            )

    def verify(self, checksum_bytes: float = float("inf"), splits: Iterable[SplitName] = SPLITS) -> None:
        """Check every shard's size, and the checksums of as many shards as fit in `checksum_bytes`."""
        expected = {self.tokenizer_dir / name: digest for name, digest in self.manifest.tokenizer_files.items()}
        for shard in (shard for split in splits for shard in self.manifest.splits[split]):
            path = self.path / shard.file
            if not path.is_file() or path.stat().st_size != shard.bytes:
                raise UserError(f"{path} is missing or has the wrong size. {HOW_TO_FIX}")
            checksum_bytes -= shard.bytes
            if checksum_bytes >= 0:
                expected[path] = shard.sha256
        for path, digest in expected.items():
            if not path.is_file() or checksum(path) != digest:
                raise UserError(f"{path} is missing or does not match its checksum. {HOW_TO_FIX}")


class _Versioned(BaseModel):
    format_version: int


def open_corpus(path: Path) -> Corpus:
    if not (path / MANIFEST).is_file():
        raise UserError(_not_a_corpus(path))
    try:
        content = (path / MANIFEST).read_bytes()
        if (version := _Versioned.model_validate_json(content).format_version) > FORMAT_VERSION:
            raise UserError(
                f"The corpus {path} has format {version}, and this bertforge reads up to "
                f"{FORMAT_VERSION}. Upgrade bertforge."
            )
        return Corpus(path, Manifest.model_validate_json(content))
    except ValueError as error:
        raise UserError(f"{path / MANIFEST} is damaged or is not a bertforge manifest. {HOW_TO_FIX}") from error


def _not_a_corpus(path: Path) -> str:
    if path.is_file() or any(path.glob("*")):
        problem, text, out = f"{path} is not a prepared corpus.", str(path), "corpus"
    else:
        corpora = (str(found.parent) for found in path.parent.glob(f"*/{MANIFEST}"))
        problem, text, out = (f"There is no corpus at {path}.{suggestion(str(path), corpora)}", "TEXT...", str(path))
    return (
        f"{problem} Name one with data.corpus=DIR, or make it:\n"
        f"  bertforge tokenizer {text} --out tokenizer\n"
        f"  bertforge prepare {text} --tokenizer tokenizer --out {out}"
    )


def describe_corpus(path: Path) -> dict[str, Any]:
    manifest = open_corpus(path).manifest
    lost, overlap = manifest.lost_text, manifest.held_out_overlap
    return {
        "documents": manifest.documents,
        "tokens": manifest.tokens,
        "characters_per_token": manifest.characters and manifest.characters / manifest.tokens,
        "held_out_documents": manifest.count_documents("held_out"),
        "held_out_tokens": manifest.count_tokens("held_out"),
        "held_out_overlap": overlap and overlap.after,
        **{f"{reason}_documents": count for reason, count in manifest.dropped},
        "sentences": manifest.sentences or None,
        "chinese_words": manifest.chinese_words,
        "cleaning": ", then ".join(manifest.tokenizer.cleaning.steps()) or None,
        "unknown_tokens": manifest.unknown_tokens,
        "lost_characters": lost and lost.lost,
        "lost_fraction": lost and lost.fraction,
        "unigram_entropy": manifest.unigram_entropy,
        "vocab_size": manifest.tokenizer.size,
        "shards": sum(map(len, manifest.splits.values())),
        "format_version": manifest.format_version,
        "fingerprint": manifest.fingerprint,
        "tokenizer_fingerprint": manifest.tokenizer.fingerprint,
        "length_histogram": manifest.length_histogram,
    }
