"""Models as `transformers` folders: find one by name, start a run from one, and export a run to one."""
