"""Raw text to words and back: Moses' rules by sacremoses, and Chinese words by jieba."""

import re
import unicodedata

from fairseq_caps.corpora.settings import Form, Settings
from fairseq_caps.corpora.steps import masking, moses
from fairseq_caps.text import languages, scripts

# Control characters and line separators are spaces; characters that only guide typesetting vanish.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# By preprocessing version. In Khmer or Thai, a zero-width space is what stands between words.
_INVISIBLE = {
    1: re.compile("[\xad\u200b\u2060\ufeff]"),
    2: re.compile(f"[\xad\ufeff]|(?<![{scripts.UNSPACED}])\u200b"),
}
# Full-width digits and letters. Chinese punctuation stays as it is.
_NARROW = {
    code: code - 0xFEE0
    for first, last in ((0xFF10, 0xFF19), (0xFF21, 0xFF3A), (0xFF41, 0xFF5A))
    for code in range(first, last + 1)
}
_WIDE = (
    "[\xb7\u2014\u2018\u2019\u201c\u201d\u2026\u2e80-\u9fff\uf900-\ufaff\ufe30-\ufe4f"
    "\uff00-\uffef\U00020000-\U0003ffff]"
)
_SPACE_BY_WIDE = re.compile(f"(?<={_WIDE}) | (?={_WIDE})")


class Words:
    """One language's way from a raw line to words, and back."""

    def __init__(self, lang: str, settings: Settings, *, training: bool = False) -> None:
        self._version = settings.preprocessing_version
        self._lang = languages.of(lang) if self._version > 1 else lang.lower().partition("_")[0]
        self._chinese = languages.is_chinese(lang)
        # Raw sets must be split as the user's own Moses split the training text, faults and all.
        # So must a corpus's published form, which is what `lowercase_first` gives.
        plain = lang in settings.pretokenized_train or settings.lowercase_first
        self._masked = self._version > 1 and not plain
        # Raw sets are tokenised with no escapes, so the training text must lose its own.
        self._unescape = training and lang in settings.pretokenized_train
        self._pretokenized = lang in settings.pretokenized or self._unescape
        self._lowercase = settings.lowercase
        self._lowercase_first = settings.lowercase_first

    def split(self, line: str) -> list[str]:
        """Split a line into words. None holds white space, so all later tools see them alike."""
        if not line.isprintable():
            line = _INVISIBLE[self._version].sub("", _CONTROL.sub(" ", line))
        line = unicodedata.normalize("NFC", line)
        if self._unescape:
            line = moses.detokenizer("en").unescape_xml(line).replace(" @-@ ", "-")
        if self._lowercase_first:
            line = line.lower()
        if not self._pretokenized:
            line = self._tokenize(line)
        return (line.lower() if self._lowercase else line).split()

    def join(self, words: list[str]) -> str:
        if self._pretokenized:  # so are the references
            return " ".join(words)
        if self._version > 1:
            words = masking.with_marks_joined(words, split_by_moses=not self._masked)
        lang = "en" if self._chinese else self._lang

        def detokenize(line: str) -> str:
            return moses.detokenizer(lang).detokenize(line.split(), unescape=False)

        line = " ".join(words)
        line = masking.apply_moses(detokenize, line, lang) if self._masked else detokenize(line)
        return _SPACE_BY_WIDE.sub("", line) if self._chinese else line

    def _tokenize(self, line: str) -> str:
        if self._chinese:
            line = line.translate(_NARROW)
            return masking.apply_jieba(_jieba, line) if self._masked else _jieba(line)
        tokenize = moses.tokenizer(self._lang)
        return masking.apply_moses(tokenize, line, self._lang) if self._masked else tokenize(line)


class GivenWords:
    """One language's way to words and back, as it was in the user's own data-bin."""

    def __init__(self, form: Form, *, pretokenized: bool = False) -> None:
        self._form, self._pretokenized = form, pretokenized

    def split(self, line: str) -> list[str]:
        form = self._form
        if form.lowercase == "first":
            line = line.lower()
        if not self._pretokenized:
            line = self._tokenize(line.rstrip("\r\n").replace("\n", " "))
        if form.lowercase == "last":
            line = line.lower()
        if form.hyphen:
            line = line.replace(" @-@ ", f" {form.hyphen} ")
        return line.split(" ")  # subword-nmt and sentencepiece see any other white space

    def join(self, words: list[str]) -> str:
        form = self._form
        if self._pretokenized or not form.moses:
            return " ".join(words)
        words = ["@-@" if word == form.hyphen else word for word in words]
        words = masking.with_marks_joined(words, split_by_moses=True)
        lang = "en" if form.moses == "zh" else form.moses
        line = moses.detokenizer(lang).detokenize(words, unescape=form.escaped)
        line = " ".join(line.replace("@-@", "-").split())  # a model may write one anywhere
        return _SPACE_BY_WIDE.sub("", line) if form.moses == "zh" else line

    def _tokenize(self, line: str) -> str:
        form = self._form
        if not form.moses:
            return moses.normalizer("en")(line).strip() if form.normalized else line
        if form.moses == "zh":
            return " ".join(_jieba(line).split())
        options = {"split_hyphens": bool(form.hyphen), "escape": form.escaped}
        return moses.tokenizer(form.moses, normalize=form.normalized, **options)(line)


def _jieba(line: str) -> str:
    import rjieba

    return " ".join(rjieba.cut(line))
