"""Turn a corpus into the batch of any step. A "row" is a packed sequence: seq_len tokens from one or more documents."""
