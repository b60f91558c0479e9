"""The schema of intents and slots, and the normalised values of slots."""
