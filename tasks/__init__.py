"""Fine-tuning, prediction and scoring with stock `transformers` models."""
