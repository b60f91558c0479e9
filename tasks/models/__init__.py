"""A `transformers` model with a task head: building, opening and saving it."""
