"""The choices and defaults that the command and the functions share."""

import itertools
import numbers
from collections.abc import Sequence

from fairseq_caps.errors import OptionError

PROTOCOLS = ("sacrebleu", "nist", "tokenized", "compound-split")
# sacrebleu's, less those that download a model.
TOKENIZERS = ("13a", "zh", "intl", "char", "none", "ja-mecab", "ko-mecab")
REF_LENGTHS = ("closest", "shortest")
TESTS = ("bootstrap", "randomization")
FORMATS = ("table", "json", "markdown", "latex", "csv")

RESAMPLES = 10_000
SEED = 12345
LENGTH_BINS = (10, 20, 30, 40, 50)


def check_choice(flag: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise OptionError(flag, value, f"choose from {', '.join(choices)}")


def check_comparison(
    test: str, resamples: int, seed: int, length_bins: Sequence[int], paired_seeds: bool
) -> None:
    check_choice("--test", test, TESTS)
    if paired_seeds and test != "bootstrap":
        raise OptionError("--test", test, "this test ignores seeds, so it cannot pair them")
    least, most = 100, 1_000_000
    if not isinstance(resamples, numbers.Integral) or not least <= resamples <= most:
        raise OptionError("--resamples", resamples, f"give a whole number from {least} to {most:,}")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise OptionError("--seed", seed, "give a whole number, 0 or more")
    if any(low >= high for low, high in itertools.pairwise([0, *length_bins])):
        bins = ",".join(map(str, length_bins))
        raise OptionError("--length-bins", bins, "give rising lengths, such as 15,30,45")
