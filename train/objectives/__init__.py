"""What pretraining minimises. An objective is a function from the settings to named losses: see docs/extending.md."""

from . import masked_tokens, sentence_pairs

OBJECTIVES = [masked_tokens.losses, sentence_pairs.losses]
