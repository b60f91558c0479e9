"""Generate further training examples whose labels and spans stay right."""
