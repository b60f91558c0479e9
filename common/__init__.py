"""Utilities for every other package: errors, atomic writes, the directory lock, console output and devices."""
