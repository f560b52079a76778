import json

import pytest

pytestmark = pytest.mark.slow


def test_a_target_without_spaces_needs_its_tokeniser_before_training(lab):
    (lab.root / "text/dev.de").write_text("いぬがねこをみています。\n" * 13, "utf-8")
    assert 'tokenize = "char"' in lab.refused()


def test_a_prepared_folder_is_used_as_it_is(lab, original, same_weights):
    text = lab.recipe.read_text()
    table = text[text.index('corpus = "custom"') : text.index("[train]")]
    lab.edit(table, f"prepared = {json.dumps(str(original.out / 'data'))}\n")
    lab.run("--systems", "stock")
    assert same_weights(*(one.training("stock") / "model.pt" for one in (lab, original)))
