"""Turn WMT14, NIST, Multi30k or your own parallel text into data that fairseq-train can use."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

# How argparse reads the flags that are neither a switch nor one string.
_PARSING: dict[str, dict[str, Any]] = {
    **{name: {"nargs": "+", "action": "extend"} for name in ("train", "test", "subword_model")},
    **{name: {"nargs": "*", "action": "extend"} for name in ("pretokenized", "pretokenized_train")},
    **{name: {"type": int} for name in ("max_words", "vocab_size", "workers")},
    "max_ratio": {"type": float},
    "lowercase": {"action": BooleanOptionalAction},
}


def configure(parser: Any) -> None:
    """Add the corpora only once `prepare` is chosen, since they import slow libraries."""

    def add_corpora_and_parse(*args: Any) -> Any:
        del parser.parse_known_args
        _add_corpora(parser)
        return parser.parse_known_args(*args)

    parser.parse_known_args = add_corpora_and_parse


def _add_corpora(parser: ArgumentParser) -> None:
    from fairseq_caps.corpora import known
    from fairseq_caps.corpora.options import PrepareOptions, defaults, flag

    corpora = parser.add_subparsers(title="corpora", metavar="CORPUS", required=True)
    for corpus, definition in known.definitions().items():
        about, taken = definition.about, defaults(definition)
        command = corpora.add_parser(corpus, help=about, description=about, allow_abbrev=False)
        command.add_argument("--out", required=True, metavar="DIR", help="the folder to make")
        for name, default in taken.items():
            field = PrepareOptions.model_fields[name]
            parsing = {"metavar": field.title} if field.title else {"action": "store_true"}
            if name == "lowercase":
                default = "yes" if default else "no"
            text = field.description
            if default and name not in ("moses", "subword"):
                text = f"{text} (default: {default})"
            keywords: dict[str, Any] = parsing | _PARSING.get(name, {})
            command.add_argument(flag(name), default=None, help=text, **keywords)
        command.set_defaults(run=run, corpus=corpus, option_names=list(taken))


def run(args: Namespace) -> None:
    from fairseq_caps.corpora import prepare

    options = {name: getattr(args, name) for name in args.option_names}
    for name in ("pretokenized", "pretokenized_train"):
        if options.get(name) == []:  # the flag alone means both languages
            options[name] = True
    prepared = prepare(args.corpus, args.out, **options)
    if not args.quiet:
        print(prepared.summary())
        print(f"\nready for fairseq-train: {Path(args.out) / 'data-bin'}")
