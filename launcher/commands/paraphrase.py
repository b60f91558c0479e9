"""Reword the texts of a file with a local generative model, for augment.paraphrases."""

from argparse import ArgumentParser, Namespace

from ...common.settings import load_sections
from ...tasks.settings import ReadingSettings
from ..options import DEFAULT, add_out, add_settings, positive


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the training file")
    parser.add_argument(
        "--model", required=True, metavar="MODEL", help="a chat model or one such as google/flan-t5-base"
    )
    parser.add_argument("--count", type=positive, default=1, metavar="N", help=f"attempts for each text; {DEFAULT}")
    add_out(parser, "FILE.csv")
    add_settings(parser, ReadingSettings())


def run(args: Namespace) -> None:
    from ...tasks.augment.generate import write_paraphrases
    from ...tasks.files.loading import read_task

    settings = load_sections(ReadingSettings, args.overrides, "paraphrase").data
    texts = [example.text for example in read_task(args.file, settings, labelled=False).examples]
    written = write_paraphrases(texts, args.model, args.count, args.out)
    print(f"Wrote {written:,} generated paraphrases to {args.out}. Delete those that change the meaning.")
    print("Then name the file in `bertforge finetune`, as augment.paraphrases=FILE.")
