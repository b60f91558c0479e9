"""Turn text into token shards, and shards into masked, packed batches."""
