"""The training step: DeepSpeed ZeRO-2, communication between ranks, and the fast kernels with their self-check."""
