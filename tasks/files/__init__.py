"""Read task files as examples, and write spreadsheets."""
