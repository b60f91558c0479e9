"""Write paraphrases with a generative model that runs on this machine."""

from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import track
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, set_seed

from ...common.console import counted, warn
from ...common.devices import best_device
from ...common.errors import UserError
from ...common.files import require_new_file
from ...data.chinese import is_chinese
from ...data.tokenizer.load import loading
from ..files.sheets import save_sheet
from .paraphrases import text_key

BATCH = 32
LONGEST_TEXT = 500  # characters
_PROMPTS = ("Paraphrase this sentence in other words: {}", "用不同的说法改写这句话，只输出改写后的句子：{}")


def write_paraphrases(texts: list[str], name: str, count: int, out: Path) -> int:
    """Write up to `count` for each text, and return their number."""
    require_new_file(out)
    texts = sorted({text.strip() for text in texts} - {""}, key=lambda text: (len(text), text))
    if long := sum(len(text) > LONGEST_TEXT for text in texts):
        warn(f"Leaving out {counted(long, 'text')} of more than {LONGEST_TEXT} characters.")
    asked = [text for text in texts[: len(texts) - long] for _ in range(count)]
    writer, found = _Writer(name), dict[tuple[str, str], str]()
    set_seed(0)
    for start in track(range(0, len(asked), BATCH), "Paraphrasing", console=Console(stderr=True), transient=True):
        for text, new in zip(asked[start : start + BATCH], writer.reword(asked[start : start + BATCH]), strict=True):
            # A much shorter or longer output is a fragment, or an answer to the text.
            if text_key(new) != text_key(text) and len(text) / 2 <= len(new) <= 2 * len(text):
                found.setdefault((text, text_key(new)), new)
    if not found:
        raise UserError(f"{name} wrote no usable paraphrase. Name a model that follows instructions in this language.")
    save_sheet(out, [{"text": text, "paraphrase": new, "generated_by": name} for (text, _), new in found.items()])
    return len(found)


class _Writer:
    def __init__(self, name: str) -> None:
        with loading(name, "model"):
            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
            self._continues = not config.is_encoder_decoder
            side = "left" if self._continues else "right"
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name, padding_side=side, trust_remote_code=False)
            if self._continues and not self._tokenizer.chat_template:
                raise UserError(f"{name} is neither a chat model nor an encoder-decoder such as google/flan-t5-base.")
            auto_class = AutoModelForCausalLM if self._continues else AutoModelForSeq2SeqLM
            dtype = torch.float32 if best_device().type == "cpu" else "auto"
            model: Any = auto_class.from_pretrained(name, dtype=dtype, weights_only=True, trust_remote_code=False)
        self._model = model.to(best_device())
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token

    @torch.inference_mode()
    def reword(self, texts: list[str]) -> list[str]:
        tokenizer, prompts = self._tokenizer, [_PROMPTS[bool(is_chinese(text).any())].format(text) for text in texts]
        if self._continues:
            chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
            prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
        inputs = tokenizer(prompts, padding=True, add_special_tokens=not self._continues, return_tensors="pt")
        most = 2 * max(map(len, tokenizer(texts)["input_ids"])) + 8
        options = {"do_sample": True, "top_p": 0.9, "max_new_tokens": most, "pad_token_id": tokenizer.pad_token_id}
        ids = self._model.generate(**inputs.to(self._model.device), **options)
        new = tokenizer.batch_decode(ids[:, self._continues * inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return [text.strip().partition("\n")[0].strip('"“” ') for text in new]
