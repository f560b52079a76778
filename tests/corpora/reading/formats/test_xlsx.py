import datetime
import re
import zipfile

import openpyxl
import pytest

from fairseq_caps.errors import UsageError

PAIRS = [(f"The dog runs {n} times.", f"Der Hund läuft {n} Mal.") for n in range(4)]
TABLE = [("English", "German"), *PAIRS]


def saved(read, *rows, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, lines in (sheets or {"Sheet1": rows}).items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in lines:
            sheet.append(row)
    book.save(read.folder / "a.xlsx")
    return read.folder / "a.xlsx"


def edited(path, pattern, replacement):
    """Change the first sheet's XML, to what openpyxl would not write."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    name = "xl/worksheets/sheet1.xml"
    parts[name], count = re.subn(pattern, replacement, parts[name])
    assert count
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return path


LAYOUTS = {
    "no titles": PAIRS,
    "captions": [["My corpus"], [], ["Exported:", datetime.date(2020, 5, 1)], *TABLE],
    "empty rows": [[], *TABLE[:2], [], [" ", None], *TABLE[2:], [], [None, ""]],
    "indented": [(None, None, *pair) for pair in PAIRS],
    "other columns": [
        ("No.", "de-DE", "Note", "EN"),
        *(("=ROW()", de, "Check\nthis" if "1" in de else None, en) for en, de in PAIRS),
        [5],
    ],
    "titles twice": [*TABLE[:3], TABLE[0], *TABLE[3:]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_as_people_lay_it_out(read, layout):
    assert read(saved(read, *LAYOUTS[layout])) == PAIRS


def test_columns_and_references(read):
    path = saved(read, *((de, "Noch eine.", en) for en, de in PAIRS))
    assert read(path, columns="3,1,2") == [(*pair, "Noch eine.") for pair in PAIRS]
    with pytest.raises(UsageError, match=r"row 1: these titles.* --columns 1,2"):
        read(saved(read, ("Input", "Output"), *PAIRS))


def test_whole_numbers_and_line_breaks(read):
    path = saved(read, *TABLE, (2020, -3.0), ("One_x000D_\ntwo", "Eins\nzwei"))
    assert read(path) == [*PAIRS, ("2020", "-3"), ("One two", "Eins zwei")]


@pytest.mark.parametrize(
    ("row", "found"),
    [
        (("A cat.", None), "nothing in column 2"),
        ((None, None, "A cat.", "Eine Katze."), "nothing in column 1"),
        (("1 May", datetime.date(2020, 5, 1)), "a date in column 2"),
        (("3.5", 3.5), "a number in column 2"),
        ((True, "Wahr"), "a truth value in column 1"),
        (("A cat.", "#N/A"), "an error in column 2"),
        (("= Cats =", "= Katzen ="), "a formula with no text as its stored result in column 1"),
    ],
)
def test_a_row_without_text_is_never_lost_in_silence(read, row, found):
    path = saved(read, *TABLE, [], row)
    assert read.training(path) == PAIRS
    assert (
        f"1 of 5 rows are left out, since they lack a text; row 7 has {found}" in read.warnings[0]
    )
    with pytest.raises(UsageError, match=f"row 7 has {found}"):
        read.set(path)


def test_a_number_in_a_format_is_not_its_text(read):
    book = openpyxl.load_workbook(path := saved(read, *TABLE, ("100%", 1)))
    book.active["B6"].number_format = "0%"
    book.save(path)
    with pytest.raises(UsageError, match="row 6 has a number in column 2"):
        read.set(path)


def test_formulas_give_their_stored_text(read):
    path = saved(read, *TABLE[:2], ("A cat.", '="Eine Katze."'), *TABLE[2:], ('=""', '=""'))
    edited(path, r'><f>"(.*?)"</f><v ?(/>|></v>)', r' t="str"><f>"\1"</f><v>\1</v>')
    assert read(path) == [PAIRS[0], ("A cat.", "Eine Katze."), *PAIRS[1:]]


def test_a_sheet_that_understates_its_size(read):
    assert read(edited(saved(read, *TABLE), 'ref="A1:B5"', 'ref="A1:B2"')) == PAIRS


def test_the_one_sheet_with_the_pairs_is_read(read):
    assert read(saved(read, Empty=[], Text=TABLE)) == PAIRS
    assert not read.warnings
    others = {"Notes": [("Author", "Me")], "French": [("en", "fr"), *PAIRS], "Old": TABLE[:2]}
    assert read(saved(read, **others, Text=TABLE, hidden=["Old"])) == PAIRS
    assert read.warnings == ["a.xlsx: the sheet 'Text' is read, and not 'Notes', 'French', 'Old'"]


@pytest.mark.parametrize("second", [TABLE, PAIRS])
def test_two_sheets_of_pairs_are_refused(read, second):
    with pytest.raises(UsageError, match="the sheets 'train', 'test' could each hold the pairs"):
        read.training(saved(read, train=TABLE, test=second))


def test_faults_are_named(read):
    with pytest.raises(UsageError, match="is empty"):
        read(saved(read, []))
    with pytest.raises(UsageError, match="too few for a source and a target"):
        read(saved(read, *(pair[:1] for pair in PAIRS)))
    with pytest.raises(UsageError, match="cannot be read as a workbook"):
        read(edited(saved(read, *TABLE), "</sheetData>.*", ""))
    with pytest.raises(UsageError, match="cannot be read as a workbook"):
        read(read.write("b.xlsx", "en\tde\n"))
