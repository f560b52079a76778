import pytest


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--systems stock,dynamic", "--systems dynamic: the recipe has stock, em"),
        ("--seeds 1 2,1", "1 is given twice"),
        pytest.param("--gpus 999", "--gpus 999: torch sees", marks=pytest.mark.slow),
        ("--seeds 2147483648", "expected 2147483647 or less"),
        ("-- --seed 2", "use --seeds"),
        ("-- 5", "'5' is not a flag"),
        ("--out a:b", "splits paths at colons"),
    ],
)
def test_a_wrong_option_is_one_line(lab, words, cause):
    assert cause in lab.refused(*words.split())
