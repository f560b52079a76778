"""A small English-German grammar, for a corpus that needs no download.

To translate it, a model must learn gender, number and case, put the verb second in a main clause
and last in a subordinate one, and send participles to the end. Many sentences have several right
translations, of which the reference is one, so no model scores 100.

    python -m fairseq_caps.corpora.toy FOLDER
"""

import random
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from fairseq_caps import files

T = TypeVar("T")

SPLITS = {"train": 8000, "valid": 200, "test": 400}


def _rows(text: str) -> list[list[str]]:
    return [row.split() for row in text.split(",")]


# English singular and plural; then, for each translation, its gender, singular and plural.
_NOUNS = _rows("""
    dog dogs m Hund Hunde, cat cats f Katze Katzen, child children n Kind Kinder,
    woman women f Frau Frauen f Dame Damen, man men m Mann Männer,
    horse horses n Pferd Pferde m Gaul Gäule, bird birds m Vogel Vögel,
    teacher teachers m Lehrer Lehrer f Lehrerin Lehrerinnen, girl girls n Mädchen Mädchen,
    mouse mice f Maus Mäuse, doctor doctors m Arzt Ärzte f Ärztin Ärztinnen,
    king kings m König Könige, goat goats f Ziege Ziegen, pig pigs n Schwein Schweine f Sau Säue,
    fox foxes m Fuchs Füchse, cow cows f Kuh Kühe, guest guests m Gast Gäste,
    duck ducks f Ente Enten, chicken chickens n Huhn Hühner, wolf wolves m Wolf Wölfe""")
# English, and its translations.
_ADJECTIVES = _rows("""
    small klein, big groß, old alt, young jung, fast schnell flink, clever klug schlau,
    sad traurig, happy glücklich froh, hungry hungrig, quiet ruhig still""")
_ADVERBS = _rows("today heute, often oft häufig, sometimes manchmal, now jetzt nun")
_CONJUNCTIONS = _rows("because weil da, although obwohl, while während")
_PLACES = _rows("garden Garten, forest Wald, park Park, village Dorf, snow Schnee")
# Singular, plural and participle in English and in German; and the case of the German object.
_VERBS = _rows("""
    sees see seen sieht sehen gesehen accusative,
    helps help helped hilft helfen geholfen dative,
    hears hear heard hört hören gehört accusative,
    finds find found findet finden gefunden accusative,
    thanks thank thanked dankt danken gedankt dative,
    paints paint painted malt malen gemalt accusative,
    trusts trust trusted vertraut vertrauen vertraut dative,
    visits visit visited besucht besuchen besucht accusative""")
# Article and adjective ending for masculine, feminine, neuter and plural.
_DECLENSION = {
    ("the", "nominative"): _rows("der e, die e, das e, die en"),
    ("the", "accusative"): _rows("den en, die e, das e, die en"),
    ("the", "dative"): _rows("dem en, der en, dem en, den en"),
    ("my", "nominative"): _rows("mein er, meine e, mein es, meine en"),
    ("my", "accusative"): _rows("meinen en, meine e, mein es, meine en"),
    ("my", "dative"): _rows("meinem en, meiner en, meinem en, meinen en"),
}


def sentence_pairs(count: int, *, seed: int) -> list[tuple[str, str]]:
    """Make `count` pairs with different sources, so that any split of them has no overlap."""
    rng = random.Random(seed)
    pairs: dict[str, str] = {}
    while len(pairs) < count:
        english, german = _clause(rng, main=True)
        if rng.random() < 0.3:
            conjunction, *translations = _choose(rng, _CONJUNCTIONS)
            more_english, more_german = _clause(rng, main=False)
            english += f" {conjunction} {more_english}"
            german += f", {_choose(rng, translations)} {more_german}"
        pairs.setdefault(_sentence(english), _sentence(german))
    return list(pairs.items())


def write_corpus(folder: Path) -> None:
    """Write `{train,valid,test}.{en,de}`, the same every time."""
    folder.mkdir(parents=True, exist_ok=True)
    pairs = sentence_pairs(sum(SPLITS.values()), seed=0)
    random.Random(0).shuffle(pairs)  # short sentences run out, so the later ones are longer
    for split, count in SPLITS.items():
        part, pairs = pairs[:count], pairs[count:]
        for side, language in enumerate(("en", "de")):
            text = "".join(f"{pair[side]}\n" for pair in part)
            files.write_text(folder / f"{split}.{language}", text)


def _choose(rng: random.Random, choices: Sequence[T]) -> T:
    """Choose by Zipf's law, so that earlier choices are more frequent."""
    return rng.choices(choices, [1 / rank for rank in range(1, len(choices) + 1)])[0]


def _sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."


def _clause(rng: random.Random, *, main: bool) -> tuple[str, str]:
    verb = _choose(rng, _VERBS)
    forms_en, forms_de, object_case = verb[:3], verb[3:6], verb[6]
    plural = rng.random() < 0.3
    subject_en, subject_de = _noun_phrase(rng, "nominative", plural)
    object_en, object_de = _noun_phrase(rng, object_case, rng.random() < 0.3)
    verb_en, finite, rest = forms_en[plural], forms_de[plural], [object_de]
    english_end = ""
    if rng.random() < 0.25:
        place_en, place_de = _choose(rng, _PLACES)
        english_end = f" in the {place_en}"
        rest.insert(rng.random() < 0.75, f"im {place_de}")
    if rng.random() < 0.3:
        verb_en, finite = f"{('has', 'have')[plural]} {forms_en[2]}", ("hat", "haben")[plural]
        rest.append(forms_de[2])
    english = f"{subject_en} {verb_en} {object_en}{english_end}"
    if not main:
        return english, " ".join([subject_de, *rest, finite])
    first = subject_de
    if rng.random() < 0.4:
        adverb_en, *translations = _choose(rng, _ADVERBS)
        english, second = f"{adverb_en} {english}", _choose(rng, translations)
        if rng.random() < 0.8:
            first, second = second, first
        rest.insert(0, second)
    return english, " ".join([first, finite, *rest])


def _noun_phrase(rng: random.Random, case: str, plural: bool) -> tuple[str, str]:
    row = _choose(rng, _NOUNS)
    gender, *forms = _choose(rng, [row[start : start + 3] for start in range(2, len(row), 3)])
    noun = forms[plural]
    if plural and case == "dative" and not noun.endswith("n"):
        noun += "n"
    determiner = _choose(rng, ("the", "my"))
    article, ending = _DECLENSION[determiner, case][3 if plural else "mfn".index(gender)]
    if rng.random() < 0.6:
        return f"{determiner} {row[plural]}", f"{article} {noun}"
    adjective, *translations = _choose(rng, _ADJECTIVES)
    german = f"{article} {_choose(rng, translations)}{ending} {noun}"
    return f"{determiner} {adjective} {row[plural]}", german


if __name__ == "__main__":
    write_corpus(Path(sys.argv[1]))
