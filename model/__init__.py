"""The encoder, its heads, and conversion to and from the `transformers` classes."""
