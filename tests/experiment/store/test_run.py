import json

import pytest

from fairseq_caps import files

pytestmark = pytest.mark.slow


def test_a_folder_in_use_or_of_other_files_is_left_alone(finished):
    with files.exclusive(finished.out):
        assert "in use by another" in finished.refused()
    finished.out = finished.root / "text"
    assert "is not a run folder" in finished.refused()
    assert len(list(finished.out.iterdir())) == 8


def test_a_later_format_is_refused(finished):
    record = finished.out / "run.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "format_version": 2}))
    assert "upgrade fairseq-caps" in finished.refused()


@pytest.mark.parametrize("name", ["run.json", "systems/em/seed1/training.json"])
@pytest.mark.parametrize("text", ["{", "[]", '{"format_version": 1}'])
def test_a_damaged_record_is_named(finished, name, text):
    (finished.out / name).write_text(text)
    assert f"{name} is damaged" in finished.refused("--systems", "em")
