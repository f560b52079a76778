"""What the Moses path must give back, in any script."""

# ruff: noqa: RUF001

import random
import unicodedata

import pytest

from fairseq_caps.corpora.options import resolve
from fairseq_caps.corpora.steps.words import Words


def words(lang, rules=2, **options):
    given = {"source_lang": "xx", "target_lang": lang, "train": "t", "valid": "v", **options}
    return Words(lang, resolve("custom", **given, moses=True).remaking(rules).settings)


@pytest.mark.parametrize(
    ("lang", "line"),
    [
        ("fa", "من می\u200cروم، تو نمی\u200cآیی؟"),
        ("si", "ශ්\u200dරී ලංකාව ලස්සනයි."),
        ("ml", "അവന്\u200d വന്നു."),
        ("hi", "वे घर में हैं। हम भी॥"),
        ("ne", "मिति राख्नुहोस् ।"),
        ("ur", "یہ کتاب ہے۔"),
        ("am", "ሰላም ነው።"),
        ("hy", "Ինչպե՞ս ես\u0589"),
        ("he", "זה דו\"ח של ג'ון."),
        ("yo", "Ẹ̀kọ́ dára."),
        ("ru", "Это за\u0301мок."),
        ("uk", "Моя сім'я і п\u2019ять котів."),
        ("de", "Wie geht's Hans' Hund?"),
        ("de", "Hans' Auto und Klaus' Haus."),
        ("nl", "'s Avonds ga ik ('s ochtends) weg."),
        ("de", "Er sagte 'nein' dazu."),
        ("nl", "Het regent 's morgens in auto's."),
        ("tr", "Ankara'da ve İzmir'de."),
        ("ca", "L'il·lustrador d'aquí."),
        ("it", "Inserisci un'ora valida."),
        ("fr", "C'est l'heure."),
        ("km", "ខ្ញុំ\u200bទៅ\u200bផ្ទះ។"),
        ("th", "ฉันชอบกินข้าว และดื่มน้ำ"),
        ("ja", "私は東京へ行きます。 明日は、 雨です。"),
        ("kor", "나는 학교에 간다."),
        ("eng", "I don't know 서울 사람 or \u01c0Xam."),
        ("en", "Good \u2764\ufe0f and \U0001f468\u200d\U0001f469 too."),
        ("zho_Hans", "他在café见了서울 사람和O'Brien。"),
    ],
)
def test_it_comes_back(lang, line):
    codec = words(lang)
    assert codec.join(codec.split(line)) == unicodedata.normalize("NFC", line)


def test_no_mark_or_joiner_of_any_script_leaves_its_word():
    inside = [chr(code) for code in range(0x20000) if unicodedata.category(chr(code))[0] == "M"]
    codec = words("de")
    for mark in [*random.Random(0).sample(inside, 400), *"\u200c\u200d\u2060"]:
        word = unicodedata.normalize("NFC", f"ab{mark}cd")
        assert codec.split(f"Ein {word}.") == ["Ein", word, "."]


def test_ordinary_punctuation_is_still_split_off():
    assert words("uk").split("Так, сім'я (моя).") == ["Так", ",", "сім'я", "(", "моя", ")", "."]


@pytest.mark.parametrize(
    ("codes", "line"),
    [("en eng EN en-GB eng_Latn", "Don't ask Mr. X."), ("de deu ger de_AT", "Am 3. Mai, z.B. so.")],
)
def test_every_code_of_a_language_splits_alike(codes, line):
    first, *others = (words(code.replace("-", "_")).split(line) for code in codes.split())
    assert others == [first] * len(others)
    assert words("fi").split(line) != first


def test_raw_sets_are_split_as_moses_split_the_training_text():
    codec, line = words("hi", pretokenized_train="hi"), "वे घर में हैं। क्\u200dया?"
    assert codec.split(line) == words("hi", rules=1).split(line)
    assert "।" in codec.split(line)
    assert codec.join(codec.split(line)) == line


def test_the_first_rules_are_kept_with_their_faults():
    assert words("fa", rules=1).split("می\u200cروم") == ["می", "\u200c", "روم"]
    assert words("eng", rules=1).split("don't") == ["don", "'", "t"]
    assert words("uk", rules=1).join(["сім", "'", "я"]) == "сім 'я"
