import json
from pathlib import Path

import pytest

from fairseq_caps.errors import UsageError
from fairseq_caps.inspection import stored

FORMAT1 = Path(__file__).parents[1] / "fixtures" / "inspection1"


@pytest.fixture
def record():
    return json.loads((FORMAT1 / stored.RECORD).read_text("utf-8"))


def test_format_1_opens_whole_with_fields_that_a_later_release_added(record, tmp_path):
    assert stored.read(FORMAT1) == record
    assert stored.read(tmp_path) is None
    record["later"] = record["positions"]["ED1"]["later"] = 1
    stored.write(tmp_path, record, {})
    assert stored.read(tmp_path) == record


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positions": {"ED1": {}}}, "is damaged"),
        ({"format_version": 2, "positions": None}, "upgrade fairseq-caps"),
    ],
)
def test_a_damaged_or_newer_record_is_refused(record, tmp_path, change, message):
    stored.write(tmp_path, record | change, {})
    with pytest.raises(UsageError, match=message):
        stored.read(tmp_path)
