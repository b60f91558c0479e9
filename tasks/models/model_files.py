"""Read the small files that lie beside a model's weights, in a folder or on the Hub."""

import json
from pathlib import Path
from typing import Any

from transformers.utils.hub import cached_file

from ...common.errors import UserError


def read_json(model: str, file: str) -> Any:
    """Return None if the model has no such file."""
    try:
        path = Path(str(cached_file(model, file)))
        return json.loads(path.read_bytes())
    except OSError:
        return None
    except ValueError as error:
        raise UserError(f"{file} of {model} is damaged ({error}). Copy the model again.") from error
