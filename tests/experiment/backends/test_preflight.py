import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[score]", '[score]\nprotocol = "bleu"', "[score] protocol=bleu: choose from"),
        ("[score]", '[score]\nref_length = "shortest"', "[score] ref_length=shortest: needs"),
        ("--lr 1e-2", "--lrr 1", "the flags of stock: unrecognized arguments: --lrr 1"),
        ("--arch caps_transformer_tiny", "", "needs --arch"),
        ("--caps-routing em", "--caps-positions Dec2", "the flags of em: --caps-positions Dec2"),
        ("--beam 2", "--beam two", "[decode] flags: argument --beam"),
    ],
)
def test_what_would_fail_later_is_one_line_now_and_makes_no_folder(lab, old, new, cause):
    lab.edit(old, new)
    assert cause in lab.refused()
    assert not lab.out.exists()


def test_a_wrong_flag_after_the_dashes_is_found_too(lab):
    assert "fairseq cannot read 5e-4x" in lab.refused("--", "--lr", "5e-4x")
