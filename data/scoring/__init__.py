"""Ask a masked language model about chosen tokens: minimal pairs of grammar, and whole words of a text."""
