import gzip
import sys

import pytest

from fairseq_caps.errors import UsageError

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

EN, DE = ["A dog.", "A\ncat.", "A cow."], ["Ein Hündchen.", "Eine Katze.", "Eine Kuh."]
PAIRS = [("A dog.", "Ein Hündchen."), ("A cat.", "Eine Katze."), ("A cow.", "Eine Kuh.")]
NESTED = [{"DE": de, "EN": en} for en, de in zip(EN, DE, strict=True)]
FORMS = {
    "flat": {"de": DE, "en": EN, "seen": pa.array([1, 2, 3], pa.timestamp("ns", "UTC"))},
    "translation": {"id": [1, 2, 3], "translation": NESTED},
    "map": {"translation": pa.array(NESTED, pa.map_(pa.string(), pa.string()))},
    "types": {"source": pa.array(EN).dictionary_encode(), "target": pa.array(DE, pa.binary())},
    "lists": {"en": pa.array(EN, pa.large_string()), "references": [[de] for de in DE]},
}


def saved(read, columns, name="a.parquet"):
    pq.write_table(pa.table(columns), read.folder / name, row_group_size=2)
    return read.folder / name


@pytest.mark.parametrize("form", FORMS)
def test_columns_name_the_languages(read, form):
    assert read(saved(read, FORMS[form])) == PAIRS


@pytest.mark.parametrize("name", ["A.PARQUET", "a.parquet.gzip", "a.parquet.gz", "3f9a"])
def test_other_names(read, name):
    assert read(saved(read, FORMS["flat"], name)) == PAIRS


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        ({"en": EN, "de": [*DE[:2], None]}, "nothing under 'de'"),
        ({"id": [1, 2, 3], "translation": [*NESTED[:2], None]}, "nothing under 'en'"),
        ({"en": EN, "de": [*map(str.encode, DE[:2]), b"\xfc"]}, "a broken character"),
    ],
)
def test_a_row_without_text_is_never_lost_in_silence(read, columns, found):
    path = saved(read, columns)
    assert read.training(path) == PAIRS[:2]
    assert read.warnings[0].endswith(f"row 3 has {found}")
    with pytest.raises(UsageError, match=f"row 3 has {found}"):
        read.set(path)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], gzip.compress, lambda _: b""])
def test_a_damaged_file(read, damage):
    path = read.write("b.parquet", damage(saved(read, FORMS["flat"]).read_bytes()))
    with pytest.raises(UsageError, match="cannot be read as parquet"):
        read(path)


def test_without_pyarrow(read, monkeypatch):
    path = saved(read, FORMS["flat"])
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UsageError, match="pip install pyarrow"):
        read(path)
