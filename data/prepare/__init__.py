"""Tokenize documents into a corpus of Arrow shards."""
