"""An HTTP service for fine-tuned models, with monitoring and learning from corrections."""
