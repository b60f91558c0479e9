"""Turn a corpus into the packed, masked batch of any step."""
