import pytest

from fairseq_caps.text import languages, scripts


@pytest.mark.parametrize(
    ("code", "tags"),
    [
        ("ko", "ko kor KO ko-KR kor_Hang"),
        ("zh", "zh zho chi cmn cn zh_CN zho_Hans cmn-Hant"),
        ("pt", "pt por pt-BR pt_br"),
        ("ja", "ja jpn jp jpn_Jpan"),
        ("fa", "fa fas per pes_Arab"),
    ],
)
def test_tags_mean_their_language(code, tags):
    assert set(map(languages.of, tags.split())) == {code}


def test_a_code_of_the_users_own_is_no_language():
    assert [languages.known(tag) for tag in ("src", "tgt", "l1", "xx")] == [None] * 4
    assert not languages.differ("src", "de")
    assert not languages.same("src", "src")


@pytest.mark.parametrize(
    ("names", "code"),
    [
        (["test.en-de.de.gz"], "de"),
        (["ref.kor"], "ko"),
        (["ref.pt-BR.txt"], "pt"),
        (["a.de", "b.fr"], None),
        (["ref.txt"], None),
    ],
)
def test_the_language_in_file_names(names, code):
    assert languages.from_file_names(names) == code


@pytest.mark.parametrize(
    ("line", "script", "unsegmented"),
    [
        ("A dog runs in 東京 today.", "spaced", False),
        ("나는 학교에 간다.", "spaced", False),
        ("我们明天去北京看朋友。", "chinese", True),
        ("我们 明天 去 北京 。", "chinese", False),
        ("私たちは明日東京へ行きます。", "japanese", True),
        ("ฉันชอบกินข้าวและดื่มน้ำทุกวัน", "unspaced", True),
    ],
)
def test_scripts(line, script, unsegmented):
    assert (scripts.script([line]), scripts.is_unsegmented([line])) == (script, unsegmented)
