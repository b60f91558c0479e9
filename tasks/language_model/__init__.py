"""Use and measure a masked language model as it is, without a head for a task."""
