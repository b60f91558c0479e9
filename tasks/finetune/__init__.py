"""Fine-tune a model on the examples of a task."""
