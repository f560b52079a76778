"""The choices and defaults that the command and the functions share."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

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
FEW_SENTENCES = 50  # on fewer, the bootstrap's interval is not reliable
MUCH_LONGER = 0.01  # of the baseline's length; at 40 BLEU, it is worth about 0.4


def check_choice(flag: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise OptionError(flag, value, f"choose from {', '.join(choices)}")


@dataclass(frozen=True)
class Settings:
    """How systems are compared. Bad values raise an OptionError that names the flag."""

    test: str = "bootstrap"
    paired_seeds: bool = False
    resamples: int = RESAMPLES
    seed: int = SEED
    length_bins: Sequence[int] = LENGTH_BINS

    def __post_init__(self) -> None:
        check_choice("--test", self.test, TESTS)
        if self.paired_seeds and self.test != "bootstrap":
            reason = "this test ignores seeds, so it cannot pair them"
            raise OptionError("--test", self.test, reason)
        if not isinstance(self.resamples, Integral) or not 100 <= self.resamples <= 1_000_000:
            reason = "give a whole number from 100 to 1,000,000"
            raise OptionError("--resamples", self.resamples, reason)
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise OptionError("--seed", self.seed, "give a whole number, 0 or more")
        if any(low >= high for low, high in itertools.pairwise([0, *self.length_bins])):
            bins = ",".join(map(str, self.length_bins))
            raise OptionError("--length-bins", bins, "give rising lengths, such as 15,30,45")
