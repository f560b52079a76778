"""What the formats share: how they are told apart, and their way through `prepare`."""

import gzip
import re

import pytest

from fairseq_caps.corpora import further_sets
from fairseq_caps.errors import UsageError
from fairseq_caps.text import lines
from fairseq_caps.text.lines import read_lines

CASES = "01-tmx/memory.tmx", "02-json-lines/train.jsonl", "03-xlsx/pairs.xlsx"


@pytest.fixture
def pairs(cases):
    segments = re.findall("<seg>(.*?)</seg>", (cases / CASES[0]).read_text("utf-8"))
    assert len(segments) == 80
    return list(zip(segments[::2], segments[1::2], strict=True))


@pytest.mark.parametrize("case", CASES)
def test_the_cases_in_either_direction_and_in_upper_case(read, cases, pairs, case):
    path = read.write(case.partition("/")[2].upper(), (cases / case).read_bytes())
    assert read(path) == pairs
    assert read(path, langs=("deu", "eng")) == [pair[::-1] for pair in pairs]
    assert not read.warnings


def test_a_folder_is_the_same_as_from_plain_files(small, cases, pairs):
    small.write_pairs("train", pairs * 2)
    small.write_pairs("news", pairs)
    tmx, jsonl, xlsx = (cases / case for case in CASES)
    data = small("formats", train=[tmx, jsonl], test=f"news={xlsx}")
    assert data.fingerprint == small().fingerprint
    assert read_lines(data.tests[0].references[0]) == [target for _, target in pairs]
    assert not list(data.folder.glob("work/.unpacked*"))
    sets, _ = further_sets.read(data, [f"later={tmx}"])  # as decode --test does
    assert sets["later"].source == [source for source, _ in pairs]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("case", "name"), [(CASES[0], "memory.xml"), (CASES[1], "train.txt")])
def test_a_format_under_another_name(read, cases, pairs, case, name, pack):
    assert read(read.write(name, pack((cases / case).read_bytes()))) == pairs


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.XLS", b"\xd0\xcf\x11\xe0", "a spreadsheet other than xlsx.* save it as .xlsx"),
        ("a.ods", b"PK\x03\x04", "save it as .xlsx"),
        ("a.docx", b"PK\x03\x04", "is a document"),
        ("a.sdlxliff", b"", "is XLIFF.* export it as TMX"),
        ("a.xml", b'<?xml version="1.0"?>\n<xliff version="1.2">', "is XLIFF"),
        ("a.arrow", b"\xff\xff\xff\xff", "save it as parquet"),
        ("a.pkl.gz", gzip.compress(b"\x80\x04"), "is a pickle"),
        ("a.zip", b"PK\x03\x04", "unpack it first"),
        ("a.tar.gz", b"", "unpack it first"),
        ("a.tsv", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "a workbook or an Office document"),
        ("a.tmx", b"", "is empty"),
        ("a.jsonl", b"\n", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_refused_by_its_name(read, name, content, message):
    for role in read.training, read.set:
        with pytest.raises(UsageError, match=message):
            role(read.write(name, content))


def test_a_workbook_is_not_called_an_archive_where_only_text_is_read(cases):
    with pytest.raises(UsageError, match="is a workbook or an Office document, not text"):
        read_lines(cases / CASES[2])


def test_a_set_has_a_limit_on_its_size(read, cases, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINES", 39)
    with pytest.raises(UsageError, match="too large for a test set"):
        read.set(cases / CASES[0])
    assert len(read.training(cases / CASES[0])) == 40
