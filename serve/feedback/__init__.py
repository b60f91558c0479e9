"""Learn from corrections: review them, report on them, and update the model."""
