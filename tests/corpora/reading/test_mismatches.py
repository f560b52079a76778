"""Input that could be read without an error, and wrongly."""

import pytest

from fairseq_caps.text.lines import read_lines
from fairseq_caps.text.scripts import has_loose_stops

CHINESE = ["我们明天去北京。", "他今天很忙。", "这是一本新书。"]


def warnings(prepared):
    return "\n".join(prepared.manifest["warnings"])


def test_tokenised_training_text_goes_with_raw_sets(small):
    tokenised = [
        tuple(f"&quot; {side[:-1]} &quot; see @-@ saw .".replace("'s", " &apos;s") for side in pair)
        for pair in small.pairs["train"]
    ]
    small.write_pairs("train", tokenised)
    for wrong in ({}, {"pretokenized": True}):
        with pytest.raises(ValueError, match="give --pretokenized-train en"):
            small("wrong", **wrong)
    prepared = small(pretokenized_train=True)
    assert "looks" not in warnings(prepared)
    source, target = (read_lines(small.out / f"work/segmented/train.{x}")[0] for x in ("en", "de"))
    english, german = (f'"{side[:-1]}" see-saw.' for side in small.pairs["train"][0])
    assert prepared.encode(english) == source
    assert prepared.decode(target) == german
    with pytest.raises(ValueError, match="given to both"):
        small(pretokenized="en", pretokenized_train=True)


def test_tokenised_references_beside_raw_training_text(small):
    small.write("news.de", [de.replace(".", " .") for _, de in small.pairs["news"]])
    with pytest.raises(ValueError, match="the de side of news looks tokenised, but that of dev"):
        small()


def chinese_sides(small, encoding="utf-8"):
    for name, pairs in small.pairs.items():
        small.write(
            f"{name}.zh",
            [CHINESE[n % 3] + "好" * (name == "dev") for n in range(len(pairs))],
            encoding,
        )
    return {"source_lang": "zh", "target_lang": "en"}


def test_unsegmented_sets_beside_segmented_training_text(small):
    langs = chinese_sides(small)
    small.write("train.zh", ["我们 明天 去 北京 。"] * 60)
    for options in ({"pretokenized": "zh"}, {"raw": True, "vocab_size": 330}):
        with pytest.raises(
            ValueError, match=r"zh side of train\.zh looks tokenised, but that of dev"
        ):
            small(**langs, **options)


def test_each_language_has_its_own_encoding(small):
    langs = chinese_sides(small, "gb2312")
    small.write("news.en", ["the café."] * 7, "cp1252")
    (news,) = small(**langs, encoding="zh=gb2312,en=cp1252").tests
    assert read_lines(news.source)[:3] == CHINESE
    assert read_lines(news.references[0])[0] == "the café."


def test_swapped_columns_are_refused(small):
    langs = chinese_sides(small)
    swapped = small.write("swapped.tsv", [f"the house.\t{line}" for line in CHINESE])
    with pytest.raises(ValueError, match="next to no Chinese characters"):
        small(**langs, train=swapped)
    titled = small.write("titled.tsv", ["de\ten", "das Haus.\tthe house."])
    with pytest.raises(ValueError, match="titles put the source in column 2"):
        small(test=titled, columns="1,2")
    assert "some of --columns are not read" in warnings(small(test=titled, columns="2,1,3"))


def test_an_output_beside_numbered_references_is_not_one(small):
    lines = [de for _, de in small.pairs["news"]]
    small.write("set/news.en", [en for en, _ in small.pairs["news"]])
    for name in ("news.ref1", "news.ref2", "news.baseline.de"):
        small.write(f"set/{name}", lines)
    prepared = small(test=small.folder / "set")
    assert len(prepared.tests[0].references) == 2
    assert "news.baseline.de is not read" in warnings(prepared)
    small.write("news.de.1", lines)
    assert "news.de, news.de.1 are all read as references" in warnings(small("copies"))


def test_the_users_own_files_survive_a_repair_and_an_overwrite(small):
    small()
    names = ("raw/my.hyp", "data-bin/checkpoints/best.pt", "data-bin/extra.en-de.en.idx")
    own = [small.write(f"out/{name}", ["mine"]) for name in names]
    (small.out / "data-bin/valid.en-de.en.idx").unlink()
    assert "old dictionary" not in warnings(small())
    prepared = small(vocab_size=20, test=None, overwrite=True)
    assert "extra.en-de.en.idx was binarised with the old dictionary" in warnings(prepared)
    assert all(path.read_text() == "mine\n" for path in own)
    assert not list(small.out.glob("*/news.*"))


@pytest.mark.parametrize("end", [" ?", " !", " . . .", " ..."])
def test_a_space_that_plain_text_has_is_not_tokenisation(small, end):
    small.write_pairs("news", [(f"Line {n}{end}", f"Zeile {n}{end}") for n in range(9)])
    assert "looks tokenised" not in warnings(small())
    assert not has_loose_stops([f"Line {n}{end}" for n in range(9)])
    assert not has_loose_stops(["a ."] * 5 + ["\u732b\u3002"] * 95)
