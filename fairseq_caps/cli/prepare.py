"""Turn WMT14, NIST, Multi30k or your own parallel text into data that fairseq-train can use."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}
_SWITCH: dict[str, Any] = {"action": "store_true"}
_COUNT: dict[str, Any] = {"type": int, "metavar": "N"}
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "source_lang": ("the source files' suffix, such as en", {"metavar": "LANG"}),
    "target_lang": ("the target files' suffix", {"metavar": "LANG"}),
    "data_dir": (
        "a folder with the corpus's files (default: $FAIRSEQ_CAPS_DATA)",
        {"metavar": "DIR"},
    ),
    "train": (
        "PREFIX.LANG for each language, or a tab-separated or .csv file",
        {**_SEVERAL, "metavar": "PREFIX"},
    ),
    "valid": (
        "the validation set, likewise, or as mteval's SGML or XML or WMT's XML",
        {"metavar": "[NAME=]PREFIX"},
    ),
    "test": (
        "test sets, likewise; several references are PREFIX.LANG0, PREFIX.LANG1, ...",
        {**_SEVERAL, "metavar": "[NAME=]PREFIX"},
    ),
    "columns": (
        "in a table, the source's column, then the references' (default: 1,2)",
        {"metavar": "N,N"},
    ),
    "encoding": (
        "the encoding of a language's files or of one file, as in zh=gb18030,dev.en=cp1252 "
        "(default: UTF-8, or what a byte-order mark says)",
        {"metavar": "LANG=NAME"},
    ),
    "pretokenized": (
        "these languages, or both, are tokenised or segmented already",
        {"nargs": "*", "action": "extend", "metavar": "LANG"},
    ),
    "pretokenized_train": (
        "likewise, but only in the training text; Moses tokenises the other sets to match",
        {"nargs": "*", "action": "extend", "metavar": "LANG"},
    ),
    "raw": (
        "sentencepiece straight on the text, so that any text comes back as it was (the default, "
        "but for WMT14 and NIST)",
        _SWITCH,
    ),
    "moses": ("tokenise by Moses' rules, and then learn BPE, as most papers do", _SWITCH),
    "lowercase": ("lower-case the text; references stay as they are", {}),
    "max_words": (
        "drop training pairs with a longer side; with --raw, in pieces, and by default 250",
        _COUNT,
    ),
    "max_ratio": (
        "drop training pairs with one side this many times longer; 0 for no limit",
        {"type": float, "metavar": "X"},
    ),
    "subword": (
        "on raw text, unigram (the default) or bpe; with Moses, subword-nmt's bpe (the default) or "
        "sentencepiece's",
        {"choices": ("bpe", "sentencepiece", "unigram")},
    ),
    "subword_model": ("your own sentencepiece model; implies --raw", {"metavar": "FILE"}),
    "vocab": ("one vocabulary for both languages, or one each", {"choices": ("joint", "separate")}),
    "vocab_size": ("merges for BPE, pieces for sentencepiece", _COUNT),
    "workers": ("processes (default: one a core)", _COUNT),
    "overwrite": ("replace a finished folder whose inputs or settings were different", _SWITCH),
    "quiet": ("print only warnings and errors", _SWITCH),
}


def configure(parser: Any) -> None:
    """The corpora import libraries that other commands do without, so they wait to be needed."""

    def add_corpora_and_parse(*args: Any) -> Any:
        del parser.parse_known_args
        _add_corpora(parser)
        return parser.parse_known_args(*args)

    parser.parse_known_args = add_corpora_and_parse


def _add_corpora(parser: ArgumentParser) -> None:
    from fairseq_caps.corpora import known
    from fairseq_caps.corpora.options import defaults, flag

    corpora = parser.add_subparsers(title="corpora", metavar="CORPUS", required=True)
    for corpus, definition in known.definitions().items():
        about, taken = definition.about, defaults(definition)
        command = corpora.add_parser(corpus, help=about, description=about, allow_abbrev=False)
        command.add_argument("--out", required=True, metavar="DIR", help="the folder to make")
        for name, (text, options) in _FLAGS.items():
            if name not in taken:
                continue
            default = taken[name]
            if name == "lowercase":
                options = {"action": BooleanOptionalAction}
                default = "yes" if default else "no"
            if default and name not in ("moses", "subword"):
                text += f" (default: {default})"
            command.add_argument(flag(name), default=SUPPRESS, help=text, **options)
        command.set_defaults(run=run, corpus=corpus)


def run(args: Namespace) -> None:
    from fairseq_caps.corpora import prepare

    options = {name: value for name, value in vars(args).items() if name in _FLAGS}
    for name in ("pretokenized", "pretokenized_train"):
        if options.get(name) == []:
            options[name] = True
    prepared = prepare(args.corpus, args.out, **options)
    if not options.get("quiet"):
        print(prepared.summary())
        print(f"\nready for fairseq-train: {Path(args.out) / 'data-bin'}")
