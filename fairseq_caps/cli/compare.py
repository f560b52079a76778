"""Score translations, or take any metric's scores, and test whether their differences are real."""

import inspect
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from fairseq_caps.scoring import metrics, options


def _lengths(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise ArgumentTypeError(f"{text} is not a list of lengths such as 15,30,45")
    return [int(part) for part in text.split(",")]


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "example: %(prog)s stock=s1.de,s2.de,s3.de caps=c1.de,c2.de,c3.de --ref ref.de"
    add = parser.add_argument
    add(
        "baseline",
        metavar="BASELINE",
        help="FILE, or NAME=FILE,FILE,... with one file per seed: plain text, mteval SGML or XML, "
        "WMT's XML, or the output of fairseq-generate; - is standard input",
    )
    add(
        "systems",
        metavar="SYSTEM",
        nargs="*",
        default=[],
        help="in the same form; each is tested against the baseline",
    )
    add("--ref", action="append", help="a reference; repeat the flag for more")
    add("--source", metavar="FILE", help="the source text; adds scores by its length")
    add("--train", metavar="FILE", help="the training text's target side; adds word accuracy")
    add(
        "--scores",
        action="store_true",
        help="each file holds one number per sentence, such as COMET's, and there is no --ref",
    )
    add("--lower-is-better", action="store_true", help="with --scores: a lower number is better")
    add("--encoding", metavar="FILE=NAME", help="for a file or language not in UTF-8: zh=gb18030")

    add = parser.add_argument_group("scores").add_argument
    add("--protocol", choices=options.PROTOCOLS, default="sacrebleu", help="(default: sacrebleu)")
    add("--lowercase", action="store_true", help="ignore case; nist always does")
    add(
        "--tokenize",
        choices=options.TOKENIZERS,
        help="for sacrebleu and nist (default: zh for Chinese, ja-mecab for Japanese, ko-mecab "
        "with --target-lang ko, else 13a)",
    )
    add(
        "--target-lang",
        metavar="CODE",
        help="such as de, kor or pt-BR; chooses the tokeniser's rules (default for tokenized and "
        "compound-split: the references' suffix, as in ref.de)",
    )
    add(
        "--ref-length",
        choices=options.REF_LENGTHS,
        default="closest",
        help="for nist: closest as in mteval-v13a (default), or shortest as in mteval-v11b",
    )

    add = parser.add_argument_group("significance").add_argument
    add(
        "--test",
        # Either spelling.
        type=lambda name: name.replace("isation", "ization"),
        choices=options.TESTS,
        default="bootstrap",
        help="only the bootstrap counts seed variance (default: bootstrap)",
    )
    add(
        "--paired-seeds",
        action="store_true",
        help="each system's nth file has the same seed: test the differences seed by seed",
    )
    default = "(default: %(default)s)"
    add("--resamples", type=int, default=options.RESAMPLES, metavar="N", help=default)
    add("--seed", type=int, default=options.SEED, metavar="N", help=f"for resampling {default}")

    add = parser.add_argument_group("output").add_argument
    add("--format", choices=options.FORMATS, default="table", help=default)
    add(
        "--metric",
        choices=metrics.names(),
        default=metrics.DEFAULT,
        help="the metric whose test the tables show; json and csv hold every metric. ter is slow, "
        f"so it is computed only if it is named here {default}",
    )
    add(
        "--length-bins",
        type=_lengths,
        default=options.LENGTH_BINS,
        metavar="N,N,...",
        help="upper ends of the buckets of source length "
        f"(default: {','.join(map(str, options.LENGTH_BINS))})",
    )
    parser.set_defaults(run=run)


def run(args: Namespace) -> None:
    from fairseq_caps.display.escaping import escape_terminal
    from fairseq_caps.scoring import compare

    # Each of the function's keywords is a flag of the same name.
    keywords = {name: getattr(args, name) for name in inspect.getfullargspec(compare).kwonlyargs}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=__name__)  # they are printed below
        result = compare([args.baseline, *args.systems], args.ref, **keywords)
    text = result.format(args.format)
    codec = sys.stdout.encoding or "utf-8"
    for notice in result.warnings:
        print(f"warning: {escape_terminal(notice.message)}", file=sys.stderr, flush=True)
    print(text.encode(codec, "backslashreplace").decode(codec), flush=True)
