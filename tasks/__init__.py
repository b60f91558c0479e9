"""Fine-tuning, prediction and scoring with `transformers` models."""
