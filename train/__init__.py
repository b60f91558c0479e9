"""Pretraining. Start with job.py, which sets a run up, and loop.py, which trains it."""
