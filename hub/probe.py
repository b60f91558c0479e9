"""Read the minimal pairs that `eval.probe` names, for a run's own tokenizer."""

from ..common.errors import UserError
from ..data.scoring.minimal_pairs import Probe
from ..data.scoring.pair_files import read_pairs
from ..data.settings import Source
from ..data.stream.mixture import open_mixture
from ..train.settings import Settings


def open_probe(settings: Settings) -> Probe:
    corpus = open_mixture(settings.data.corpus).first
    if (pairs := read_pairs(Source.of(str(settings.eval.probe)))) is None:
        raise UserError(f"eval.probe={settings.eval.probe} is no readable file with sentence_good and sentence_bad.")
    return Probe.of(pairs, corpus.tokenizer(), corpus.manifest.tokenizer, settings.model.max_positions)
