"""What a run reports: metrics.jsonl, TensorBoard, the progress bar and profiles."""
