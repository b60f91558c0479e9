"""`bertforge propose-terms` and `bertforge add-terms`."""

import re
from collections import Counter
from itertools import chain
from pathlib import Path

from transformers import PreTrainedTokenizerFast

from ..data.cleaning import Cleaning
from ..data.errors import UserError
from ..data.files import new_directory, replace_text, require_vacant
from ..data.readers import Tally
from ..data.sample import sample_documents
from ..data.settings import Source
from ..data.term_search import SAMPLE_CHARACTERS, propose_terms
from ..data.terms import LIST_HEADER, read_terms, with_terms
from ..data.tokenizer import cleaning_of, load_tokenizer, plain_backend, record_cleaning
from .corpora import tell_of_skipped
from .models import tokenizer_name
from .notices import warn

SHOWN = 15
_SEPARATOR = re.compile("[,;|，；、]")  # a term may hold one, as 1,3-diol does, so only the text can tell


def write_proposals(source: Source, name: str, cleaning: Cleaning, out: Path, top: int, fewest_uses: int) -> None:
    if out.exists():
        raise UserError(f"{out} already exists, and may hold your edits. Name a new file, or remove this one first.")
    tokenizer, documents = _open(source, name, cleaning)
    proposals = propose_terms(documents, tokenizer, fewest_uses)[:top]
    if not proposals:
        raise UserError(f"{name} splits no word that is used {fewest_uses} times. Lower --min-uses, or add no terms.")
    terms = [proposal.term for proposal in proposals]
    out.parent.mkdir(parents=True, exist_ok=True)
    replace_text(out, LIST_HEADER + "".join(f"{term}\n" for term in terms))
    for proposal in proposals[:SHOWN]:
        print(f"{proposal.uses:>9,}  {proposal.term}  ({' '.join(proposal.pieces)})")
    saving = _saving(documents, _uses(documents, tokenizer), _uses(documents, with_terms(tokenizer, terms)[0]))
    print(f"Wrote {len(terms):,} terms to {out}. {saving}\nEdit the list, then give it to `bertforge add-terms`.")


def write_tokenizer(source: Source, name: str, cleaning: Cleaning, out: Path, terms_file: Path) -> None:
    require_vacant(out)
    terms = read_terms(terms_file)
    tokenizer, documents = _open(source, name, cleaning)
    grown, added = with_terms(tokenizer, terms)
    if not added:
        raise UserError(f"{terms_file} has no term that {name} splits. Use that tokenizer as it is.")
    ids = grown.get_added_vocab()
    before, after = _uses(documents, tokenizer), _uses(documents, grown)
    unused = [term for term in added if not after[ids[term]]]
    if several := next(filter(_SEPARATOR.search, unused), None):
        raise UserError(
            f"{terms_file} has the line {several!r}, which the text never has. Keep one term on each line, and no "
            "other column."
        )
    with new_directory(out) as staging:
        grown.save_pretrained(staging)
    passed_over = f" ({len(terms) - len(added):,} more were repeats or tokens already)" * (len(terms) > len(added))
    print(f"Wrote {out}, with {len(added):,} new terms{passed_over}. {_saving(documents, before, after)}")
    if unused:
        warn(f"{len(unused):,} of them do not occur there, and may never be learnt: {', '.join(unused[:SHOWN])}")


def _open(source: Source, name: str, cleaning: Cleaning) -> tuple[PreTrainedTokenizerFast, list[str]]:
    tokenizer = load_tokenizer(tokenizer_name(name))
    record_cleaning(tokenizer, cleaning)
    tally = Tally()
    documents = sample_documents(source, SAMPLE_CHARACTERS, tally)
    tell_of_skipped(tally)
    return tokenizer, list(map(cleaning_of(tokenizer), documents))


def _uses(documents: list[str], tokenizer: PreTrainedTokenizerFast) -> Counter[int]:
    encodings = plain_backend(tokenizer).encode_batch_fast(documents, add_special_tokens=False)
    return Counter(chain.from_iterable(encoding.ids for encoding in encodings))


def _saving(documents: list[str], old: Counter[int], new: Counter[int]) -> str:
    before, after = old.total(), new.total()
    return (
        f"In {len(documents):,} documents they save {before - after:,} of {before:,} tokens ({1 - after / before:.1%})."
    )
