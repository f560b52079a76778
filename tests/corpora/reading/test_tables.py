"""Tables as people and spreadsheets save them."""

import csv
import io

import pytest

from fairseq_caps.corpora.options import resolve
from fairseq_caps.corpora.reading import reader
from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import read_lines

PAIRS = [
    ("Yes, please; now.", "Ja, bitte; jetzt."),
    ('The sign says "open".', 'Da steht "offen".'),
    ("A dog runs.", "Ein Hund läuft."),
]


@pytest.fixture
def read(tmp_path):
    """The pairs, which must be the same as training text and as a set."""

    def read(text, name="pairs.tsv", langs=("en", "de"), **options):
        path = tmp_path / name
        path.write_bytes(text.encode())
        given = dict(zip(("source_lang", "target_lang"), langs, strict=True))
        job = resolve("custom", train=path, valid=path, **given, **options)
        found = reader.read_segments([path], job)
        pairs = list(zip(found.source, *found.references, strict=True))
        assert list(filter(any, reader.read_bitext([path], job).pairs())) == pairs
        return pairs

    return read


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    "above", [[], [["en", "de"]], [["My corpus", ""], ["Of May"], [], ["English", "German"]]]
)
def test_csv(read, separator, quoting, above):
    text = saved([*above, *PAIRS, ["", ""]], delimiter=separator, quoting=quoting)
    assert read(f"\ufeff{text}", "pairs.CSV") == PAIRS


def test_csv_with_excels_first_line_and_a_cell_of_two_lines(read):
    assert read("sep=;\nOne, two;Eins, zwei\n", "a.csv") == [("One, two", "Eins, zwei")]
    assert read('"One\r\ntwo",Eins\r\n', "a.csv") == [("One two", "Eins")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "One, two;Eins\n", "commas and semicolons would both"),
        ("a.csv", 'a,b\n"c\nd",e\n"open,f\ng,h\n', "line 4: not valid CSV"),
        ("a.csv", "a,b\nYes, please,Ja\nc,d\n", "line 2: 3 comma-separated columns"),
        ("a.txt", "a,b\n", "end its name in .csv"),
        ("a.tsv", "French\tEnglish\nun\tone\n", "do not give one column for en and one for de"),
        ("a.tsv", "Source (French)\tTarget (German)\nun\teins\n", "line 1: these titles"),
        ("a.tsv", "German\tTranslation\neins\tone\n", "line 1: these titles"),
        ("a.tsv", "Original\tEnglish\neins\tone\n", "line 1: these titles"),
        ("a.tsv", '"a ""b"""\tc\nsay "d"\te\n', "line 2: a bare quotation mark"),
        ("a.tsv", '"a ""b"""\t"c ""d"""\nsay "e"\tf\n', "line 2: a bare quotation mark"),
        ("a.tsv", '"a"\t"b"\n"say \\"c\\""\t"d"\n', "line 2: a bare quotation mark"),
    ],
)
def test_what_is_ambiguous_is_refused_by_its_cause(read, name, text, message):
    with pytest.raises(UsageError, match=message):
        read(text, name)


@pytest.mark.parametrize(
    "titles",
    [
        "German\tEnglish",
        "DEUTSCH\tenglisch",
        "deu\teng",
        "de-DE\ten_US",
        "deu_Latn\teng_Latn",
        "German text\tEnglish text",
        "text_de\ttext_en",
        "German (Germany)\tEnglish (United States)",
        "Source (German)\tTarget (English)",
        "Target sentence\tSource sentence",
        "Translation\tEnglish",
    ],
)
def test_titles_in_the_other_order(read, titles):
    assert read(f"{titles}\nEin Hund.\tA dog.\n") == [("A dog.", "Ein Hund.")]


def test_titles_of_other_pairs(read):
    assert read("日本語\t中文\n犬\t狗\n", langs=("zho_Hans", "jpn")) == [("狗", "犬")]
    assert read("pt-PT\tpt-BR\ncomboio\ttrem\n", langs=("pt-BR", "pt_PT")) == [("trem", "comboio")]
    assert read("English\tGerman\na\tb\n", langs=("src", "tgt")) == [("a", "b")]
    assert read("French\tEnglish\tGerman\nun\tone\teins\n") == [("one", "eins")]


@pytest.mark.parametrize(
    "first",
    ["English\tEnglisch", "German is hard\tDeutsch ist schwer", "No\tNein", "Yes\tJa", "So\tAlso"],
)
def test_a_first_pair_is_not_taken_for_titles(read, first):
    assert read(f"{first}\na\tb\n") == [tuple(first.split("\t")), ("a", "b")]


def test_quoting_that_first_appears_late(read, cases):
    (last,) = read_lines(cases / "s4-late-quotes/last.tsv")
    assert read("a\tb\n" * 1500 + last)[-1][0] == 'The sign says "open" today.'


@pytest.mark.parametrize(
    ("titles", "target"),
    [
        ("en\tpt_PT\tpt_BR", "pt_BR"),
        ("en\tpt-BR\tpt", "por"),
        ("en\tzh_TW\tzh_CN", "zho_Hans"),
        ("English\tChinese (Traditional)\tChinese (Simplified)", "zh"),
        ("en\tno\tnb", "nb"),
        ("en\tid\tIndonesian", "id"),
        ("source\ttarget_lang\ttarget", "de"),
        ("en\tsource\tde", "de"),
    ],
)
def test_the_closest_title_wins(read, titles, target):
    assert read(f"{titles}\na\tb\tc\n", langs=("en", target)) == [("a", "c")]


@pytest.mark.parametrize(
    ("titles", "target"),
    [("en\tzh_TW\tx", "zh_CN"), ("English\tPortuguese (Portugal)\tPortuguese (Brazil)", "pt")],
)
def test_titles_of_another_script_or_equally_close(read, titles, target):
    with pytest.raises(UsageError, match="--columns says which"):
        read(f"{titles}\na\tb\tc\n", langs=("en", target))
    assert read(f"{titles}\na\tb\tc\n", langs=("en", target), columns="1,3") == [("a", "c")]


@pytest.mark.parametrize("more", ["", '"No," he said.\tNein.\n'])
def test_dialogue_keeps_its_quotation_marks(read, more):
    text = '"Come in."\t"Herein."\n' * 40 + "Yes, now.\tJa, jetzt.\n" * 30 + more
    assert read(text)[0] == ('"Come in."', '"Herein."')


def test_one_doubled_cell_in_crawled_text_is_told(read, capsys):
    assert read('say "a"\tb\n' * 20 + '"c ""d"""\te\n')[-1] == ('"c ""d"""', "e")
    assert "line 21: its doubled quotation marks" in capsys.readouterr().err


BODY = "".join(f"The dog runs {n} times.\tDer Hund läuft {n} Mal.\n" for n in range(6))
READ = [tuple(line.split("\t")) for line in BODY.splitlines()]


@pytest.mark.parametrize(
    "titles",
    [
        *("input\toutput", "Quelle\tZiel", "Column1\tColumn2", "Germn\tEnglish", "0\t1", "x\ty"),
        *("原文\t译文", "Sentence in language A\tSentence in language B", "text_a:\ttext_b:"),
    ],
)
def test_a_row_that_is_no_sentence_never_becomes_data(read, capsys, titles):
    with pytest.raises(UsageError, match=r"line 1: these titles.* --columns 1,2"):
        read(f"{titles}\n{BODY}")
    assert read(f"{titles}\n{BODY}", columns="1,2") == READ
    assert "line 1 is taken for titles" in capsys.readouterr().err
    assert read(f"en\tde\n{titles}\n{BODY}") == [tuple(titles.split("\t")), *READ]


@pytest.mark.parametrize("first", ["Hi.\tHallo!", "Why?\t“Warum?”", "A longer line of news\tZeile"])
def test_a_short_sentence_or_a_long_headline_is_text(read, first):
    assert read(f"{first}\n{BODY}") == [tuple(first.split("\t")), *READ]


@pytest.mark.parametrize("number", ["{}", "0.{}", "-1e-0{}", "doc{}-s1", "2020-01-0{} 12:00"])
def test_a_column_of_numbers_is_passed_over(read, number):
    rows = [(number.format(n), en, number.format(n + 1), de) for n, (en, de) in enumerate(READ)]
    assert read(saved(rows, delimiter="\t")) == READ
    with pytest.raises(UsageError, match="column 1 holds numbers"):
        read(saved([row[:2] for row in rows], delimiter="\t"))
    with pytest.raises(UsageError, match=r"column 1 holds numbers.* --columns 2,4"):
        read(saved([(*row, row[3]) for row in rows], delimiter="\t"))


def test_an_index_or_a_label_before_the_text(read):
    indexed = [(n, *pair) for n, pair in enumerate(READ)]
    assert read(saved([("", "en", "de"), *indexed]), "pandas.csv") == READ
    with pytest.raises(UsageError, match="these titles, 'a' and 'b'"):
        read(saved([("", "a", "b"), *indexed]), "pandas.csv")
    with pytest.raises(UsageError, match=r"column 1 holds labels.* --columns 2,3"):
        read(saved([("news", *pair) for pair in READ], delimiter="\t"))


@pytest.mark.parametrize("ending", [[0], [3], [0, 1, 2, 3], range(6)])
def test_trailing_tabs_change_nothing(read, capsys, ending):
    lines = [line + "\t" * (n in ending) for n, line in enumerate(BODY.splitlines())]
    assert read("\n".join(lines) + "\n\t\n\n") == READ
    assert not capsys.readouterr().err
    with pytest.raises(UsageError, match="line 7: 4 tab-separated columns"):
        read("\n".join([*lines, "A stray\ttab.\tEiner.\t"]))


def test_titles_that_come_again_are_left_out(read):
    assert read(f"en\tde\n{BODY}" * 2) == READ * 2


def test_titles_that_come_again_in_another_order_are_refused(read):
    with pytest.raises(UsageError, match="line 8: the titles come again in another order"):
        read(f"en\tde\n{BODY}de\ten\nEin Hund.\tA dog.\n")


def test_a_caption_of_two_cells_above_the_titles(read, capsys):
    assert read(f"Exported:\t1 May\nGerman\tEnglish\n{BODY}") == [pair[::-1] for pair in READ]
    assert "line 2 is taken for titles" in capsys.readouterr().err
    assert read(f"{BODY}English\tDeutsch\n{BODY}") == [*READ, ("English", "Deutsch"), *READ]


def test_a_target_beside_a_reference_is_not_taken_for_one(read):
    text = "source\ttarget\treference\nA dog.\tEin Hunt.\tEin Hund.\n"
    with pytest.raises(UsageError, match=r"'target' may be a system's output.* --columns 1,3"):
        read(text)
    assert read(text, columns="1,3") == [("A dog.", "Ein Hund.")]


def test_a_reference_that_is_an_id_is_not_taken_for_text(read):
    rows = [("Reference", "English", "German"), *((f"D-{n}", *x) for n, x in enumerate(READ))]
    with pytest.raises(UsageError, match=r"'Reference' holds numbers.* --columns 2,3"):
        read(saved(rows), "a.csv")
    assert read(saved(rows), "a.csv", columns="2,3") == READ
    assert read("source\ttarget\n1 2\t2 1\n") == [("1 2", "2 1")]


def test_a_column_with_no_text_is_refused(read):
    with pytest.raises(UsageError, match="every source of this set is empty"):
        read("en\tde\n\tEin Hund.\n\tEine Katze.\n")
