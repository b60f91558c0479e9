"""Load the model that `distill.teacher` names, and check that it can teach this run."""

from ..common.errors import UserError
from ..data.stream.mixture import Mixture
from ..data.tokenizer.added_tokens import pieces_of_added_tokens
from ..data.tokenizer.load import load_tokenizer
from ..model.from_hf import HEADS
from ..model.heads import seeded_model
from ..model.resizing import resized
from ..train.checkpoint.run_dir import tokenizer_name
from ..train.checkpoint.teacher import Teacher
from ..train.settings import Settings
from .init_from import load_source


def import_teacher(settings: Settings, mixture: Mixture) -> Teacher:
    name = str(settings.distill.teacher)
    tokenizer = load_tokenizer(tokenizer_name(name))
    if pieces_of_added_tokens(tokenizer, load_tokenizer(str(mixture.first.tokenizer_dir))) != []:
        raise UserError(
            f"The teacher {name} has another tokenizer than {mixture.first.path}, so its predictions do not fit. "
            "Prepare the text with the teacher's tokenizer, or first continue the teacher on this corpus."
        )
    model, tensors, absent_heads, _ = load_source(name, tokenizer)
    if HEADS["mlm."] in absent_heads:
        raise UserError(f"The teacher {name} has no masked-token head. Name a model that was saved with one.")
    fresh = seeded_model(model, mixture.vocabulary.size, seed=0).state_dict()
    return Teacher(model, resized(fresh, tensors, model, model, pieces=[]))
