"""The training step: DeepSpeed ZeRO-2, the exchange between ranks, and the fast path with its self-check."""
