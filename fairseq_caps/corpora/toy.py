"""A small English-German grammar, for a corpus that needs no download.

To translate it, a model must learn gender and case, and move the verb after an opening adverb.
"""

import random

# English, German, and the German gender.
_NOUNS = (
    ("dog", "Hund", "m"),
    ("bird", "Vogel", "m"),
    ("teacher", "Lehrer", "m"),
    ("king", "König", "m"),
    ("cat", "Katze", "f"),
    ("woman", "Frau", "f"),
    ("mouse", "Maus", "f"),
    ("goat", "Ziege", "f"),
    ("child", "Kind", "n"),
    ("horse", "Pferd", "n"),
    ("girl", "Mädchen", "n"),
    ("sheep", "Schaf", "n"),
)
_ADJECTIVES = (
    ("small", "klein"),
    ("big", "groß"),
    ("young", "jung"),
    ("fast", "schnell"),
    ("clever", "klug"),
    ("sad", "traurig"),
)
# English, German, and the case of the German object.
_VERBS = (
    ("sees", "sieht", "accusative"),
    ("hears", "hört", "accusative"),
    ("finds", "findet", "accusative"),
    ("paints", "malt", "accusative"),
    ("helps", "hilft", "dative"),
    ("follows", "folgt", "dative"),
    ("thanks", "dankt", "dative"),
)
_ADVERBS = (("today", "heute"), ("now", "jetzt"), ("sometimes", "manchmal"))
# The definite article, and the adjective's ending after it.
_DECLENSION = {
    "nominative": {"m": ("der", "e"), "f": ("die", "e"), "n": ("das", "e")},
    "accusative": {"m": ("den", "en"), "f": ("die", "e"), "n": ("das", "e")},
    "dative": {"m": ("dem", "en"), "f": ("der", "en"), "n": ("dem", "en")},
}


def sentence_pairs(count: int, *, seed: int) -> list[tuple[str, str]]:
    """`count` different pairs, up to 10,000, so that any split of them has no overlap."""
    if count > 10_000:
        raise ValueError(f"count={count}: the grammar is meant for at most 10,000 pairs")
    rng = random.Random(seed)
    pairs: dict[str, str] = {}
    while len(pairs) < count:
        verb_en, verb_de, case = rng.choice(_VERBS)
        subject_en, subject_de = _noun_phrase(rng, "nominative")
        object_en, object_de = _noun_phrase(rng, case)
        english = f"{subject_en} {verb_en} {object_en}"
        if rng.random() < 0.5:
            adverb_en, adverb_de = rng.choice(_ADVERBS)
            pairs[f"{adverb_en} {english}"] = f"{adverb_de} {verb_de} {subject_de} {object_de}"
        else:
            pairs[english] = f"{subject_de} {verb_de} {object_de}"
    return list(pairs.items())


def _noun_phrase(rng: random.Random, case: str) -> tuple[str, str]:
    noun_en, noun_de, gender = rng.choice(_NOUNS)
    article, ending = _DECLENSION[case][gender]
    if rng.random() < 0.5:
        return f"the {noun_en}", f"{article} {noun_de}"
    adjective_en, adjective_de = rng.choice(_ADJECTIVES)
    return f"the {adjective_en} {noun_en}", f"{article} {adjective_de}{ending} {noun_de}"
