"""One module for each command, with `add_arguments` and `run`. Its docstring is the command's line in --help.

Slow imports, such as torch, are inside the functions, so that --help is quick.
"""

COMMANDS = [
    *("demo", "tokenizer", "prepare", "propose-terms", "add-terms", "inspect", "plan", "pretrain", "doctor", "slurm"),
    *("export", "fill-mask", "evaluate", "compare", "finetune", "predict", "embed", "paraphrase", "glue"),
    *("serve", "review", "discover", "approve", "report", "update"),
]
