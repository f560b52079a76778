"""The choices and defaults that the command and the functions share."""

from collections.abc import Sequence

from fairseq_caps.errors import UsageError

PROTOCOLS = ("sacrebleu", "nist", "tokenized", "compound-split")
# sacrebleu's, less those that download a model.
TOKENIZERS = ("13a", "zh", "intl", "char", "none", "ja-mecab", "ko-mecab")
REF_LENGTHS = ("closest", "shortest")
TESTS = ("bootstrap", "randomization")
METRICS = ("bleu", "chrf")
FORMATS = ("table", "json", "markdown", "latex", "csv")

RESAMPLES = 10_000
MIN_RESAMPLES, MAX_RESAMPLES = 100, 1_000_000
SEED = 12345
LENGTH_BINS = (10, 20, 30, 40, 50)


def check_choice(flag: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise UsageError(f"{flag} {value}: choose from {', '.join(choices)}")
