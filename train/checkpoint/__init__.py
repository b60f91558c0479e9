"""The run directory and its checkpoints: saving, resuming and branching."""
