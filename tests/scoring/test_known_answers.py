"""Figures that other tools gave on real data."""

import pytest

from fairseq_caps.errors import UsageError
from fairseq_caps.scoring import compare, compare_scores, score

pytestmark = pytest.mark.slow

# BLEU against both references, and p against Online-A by sacrebleu's approximate randomisation.
WMT22 = {
    "Online-A": (50.1344, None),
    "Lan-Bridge": (49.3654, 0.0182),
    "Online-B": (52.3153, 0.0001),
    "Online-Y": (50.5106, 0.2449),
    "OpenNMT": (48.3994, 0.0001),
    "PROMT": (48.9722, 0.0004),
}


def test_wmt22(wmt22):
    scores = score({n: wmt22(f"hyp.{n}") for n in WMT22}, [wmt22("ref.A"), wmt22("ref.B")])
    for test in ("bootstrap", "randomization"):
        result = compare_scores(scores, test=test, resamples=5000)
        assert [notice.code for notice in result.warnings] == ["length"]
        for name, (bleu, p) in WMT22.items():
            assert result[name].bleu == pytest.approx(bleu, abs=5e-5)
            assert result[name].p == (p and pytest.approx(p, abs=0.0004 + 4 * (p / 5000) ** 0.5))


@pytest.mark.parametrize(
    ("protocol", "bleu", "length"),
    [
        ("sacrebleu", 36.53, None),
        ("nist", 36.95, None),
        ("tokenized", 38.07, 39_260),
        ("compound-split", 38.64, 40_358),
    ],
)
def test_protocols(wmt22, protocol, bleu, length):
    (result,) = compare(wmt22("hyp.Online-A"), wmt22("ref.A"), protocol=protocol).systems
    assert result.bleu == pytest.approx(bleu, abs=0.005)
    assert length in (None, result.ref_length)


def test_the_reference_length_of_wu_et_al(multi30k):
    ref = multi30k / "test_2016_flickr.de.gz"
    (result,) = compare(ref, ref, protocol="tokenized", lowercase=True).systems
    assert result.ref_length == 12_103


def test_mteval_v13a(shared_data):
    system, ref, source = (
        shared_data / f"mteval_sample/newstest2015-100sents-enru-{part}.sgm"
        for part in ("google.ru", "ref.ru", "src.en")
    )
    with pytest.warns(UserWarning, match="google.ru.sgm looks tokenised"):
        (result,) = compare(system, ref, source=source).systems
    assert result.bleu == pytest.approx(23.18, abs=0.005)
    assert (result.hyp_length, result.ref_length) == (1998, 1862)


def test_wmt14s_two_test_sets(shared_data):
    folder = shared_data / "wmt14_ende"
    with pytest.raises(UsageError, match="two test sets"):
        compare(
            folder / "plain/newstest2014.filtered2737.tok.en",
            folder / "test-full/newstest2014-deen-ref.en.sgm",
        )
