"""Read files and data sets as records. Corpora and task files both go through these readers."""
