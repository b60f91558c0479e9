"""Load, train and extend tokenizers."""
