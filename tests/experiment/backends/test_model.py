"""The one way to translate, held to what fairseq-generate prints."""

import re
import shutil

import pytest

from fairseq_caps.corpora import Prepared
from fairseq_caps.corpora.prepared import settings_of
from fairseq_caps.experiment.backends import get_backend
from fairseq_caps.experiment.backends.base import NoLossError, SavedModel, SearchLog
from fairseq_caps.experiment.spec import flags
from fairseq_caps.text.generated import parse_hypotheses
from fairseq_caps.text.lines import read_lines

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(original):
    return Prepared(original.out / "data")


@pytest.fixture(scope="module")
def news(data):
    return read_lines(data.tests[0].source), read_lines(data.tests[0].references[0])


@pytest.fixture(scope="module")
def load(original, data):
    saved = SavedModel(original.training("em") / "model.pt", data.folder, settings_of(data))
    return lambda search: get_backend().load(saved, flags.read(search, {}), cpu=True)


@pytest.fixture(scope="module")
def generate(original, data, fairseq):
    def generate(search):
        words = "--gen-subset news --cpu --num-workers 0", search, "--path"
        return fairseq(
            "generate", data.data_bin, *words, original.training("em") / "model.pt"
        ).stdout

    return generate


@pytest.fixture(scope="module")
def language_model(data, fairseq, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm")
    shutil.copy(data.data_bin / "dict.de.txt", folder / "dict.txt")
    for name in ("train.bin", "train.idx", "valid.bin", "valid.idx"):
        shutil.copy(data.data_bin / name.replace(".", ".en-de.de."), folder / name)
    sizes = "--decoder-layers 1 --decoder-embed-dim 8 --decoder-ffn-embed-dim 8 --max-update 1"
    model = f"--task language_modeling --arch transformer_lm {sizes} --tokens-per-sample 50"
    fairseq("train", folder, model, fairseq.training, "--save-dir", folder)
    return folder


def fields(log, kind):
    """The fields of the lines of one kind, by sentence and then by rank."""
    lines = re.findall(rf"^{kind}-(\d+)\t(.*)$", log, re.MULTILINE)
    return [text.split("\t") for _, text in sorted(lines, key=lambda line: int(line[0]))]


def assert_same_log(ours, theirs):
    for kind in "STA":
        assert fields(ours, kind) == fields(theirs, kind)
    for kind in "HD":
        (scores, texts), (expected, expected_texts) = (
            zip(*fields(log, kind), strict=True) for log in (ours, theirs)
        )
        assert texts == expected_texts
        assert list(map(float, scores)) == pytest.approx(list(map(float, expected)), abs=1e-3)
    scores, expected = (
        [float(score) for (line,) in fields(log, "P") for score in line.split()]
        for log in (ours, theirs)
    )
    assert scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "search",
    [
        "--beam 1 --max-len-b 30",
        "--beam 4 --nbest 3 --lenpen 0.6 --max-len-b 30 --batch-size 16",
        "--beam 3 --unnormalized --min-len 4 --no-repeat-ngram-size 2 --max-len-b 12",
        "--beam 2 --max-len-b 8 --print-alignment",
    ],
)
def test_predict_gives_what_fairseq_generate_prints(load, generate, data, news, tmp_path, search):
    sources, references = news
    predictions = load(search).predict(sources, log=SearchLog(tmp_path / "log", references))
    printed = generate(search)
    assert_same_log((tmp_path / "log").read_text("utf-8"), printed)
    expected = list(map(data.decode, parse_hypotheses(printed.split("\n"), "log")))
    assert [prediction.hypotheses[0].text for prediction in predictions] == expected
    assert len(set(expected)) > 3


def test_a_language_model_is_fused_as_by_fairseq_generate(finished, language_model, fairseq, news):
    data, model = Prepared(finished.out / "data"), finished.training("em") / "model.pt"
    shutil.copy(language_model / "dict.txt", data.data_bin)
    search = f"--beam 2 --max-len-b 8 --lm-path {language_model}/checkpoint_last.pt --lm-weight 2"
    printed = fairseq("generate", data.data_bin, search, "--gen-subset news --cpu --path", model)
    saved = SavedModel(model, data.folder, settings_of(data))
    log = SearchLog(finished.root / "log", news[1])
    predictions = (
        get_backend().load(saved, flags.read(search, {}), cpu=True).predict(news[0], log=log)
    )
    assert_same_log(log.path.read_text("utf-8"), printed.stdout)
    assert [nbest[0].text for nbest, _ in predictions] != finished.lines("em", "news")


def test_one_search_ranks_as_a_search_with_each_penalty_does(load, news, tmp_path):
    model = load("--beam 4 --max-len-b 60")
    by_penalty = model.predict_by_penalty(news[0], [-3, 1, 6], SearchLog(tmp_path / "log", []))
    texts = set()
    for penalty, predictions in by_penalty.items():
        ranked, searched = (
            [nbest[0] for nbest, _ in each]
            for each in (predictions, model.predict(news[0], length_penalty=penalty))
        )
        assert [best.text for best in ranked] == [best.text for best in searched]
        texts.add(tuple(best.text for best in ranked))
    assert len(texts) > 1


def test_the_loss_is_that_of_score_reference(load, generate, news):
    expected = [line.split() for (line,) in fields(generate("--score-reference"), "P")]
    bits, tokens = zip(*load("").loss(list(zip(*news, strict=True))), strict=True)
    assert list(tokens) == list(map(len, expected))
    assert bits == pytest.approx([-sum(map(float, line)) for line in expected], abs=5e-3)


def test_a_task_that_builds_its_own_pairs_gets_no_wrong_loss(load, news):
    model = load("")
    own_loading = {"load_dataset": lambda *_: None}
    model._task.__class__ = type("Own", (type(model._task),), own_loading)
    with pytest.raises(NoLossError, match="--task"):
        model.loss(list(zip(*news, strict=True)))


def test_a_task_that_would_change_only_prepared_sources_is_refused(monkeypatch):
    backend = get_backend()
    from fairseq.tasks import TASK_REGISTRY

    backend.check_decoding({"--task": ("fast_translation",)}, "here")
    monkeypatch.setattr(TASK_REGISTRY["fast_translation"], "load_dataset", lambda *_: None)
    with pytest.raises(ValueError, match="give it a build_dataset_for_inference"):
        backend.check_decoding({"--task": ("fast_translation",)}, "here")


def test_the_log_has_one_translation_for_each_line_even_an_empty_or_long_one(load, data, tmp_path):
    lines = ["The dog sees the cat.", "", "The dog sees. " * 40]
    predictions = load("--beam 2 --nbest 5 --max-len-b 8").predict(
        lines, log=SearchLog(tmp_path / "log", [])
    )
    assert [prediction.in_pieces for prediction in predictions] == [False, False, True]
    logged = parse_hypotheses(read_lines(tmp_path / "log"), "log", expected=3)
    assert list(map(data.decode, logged)) == [nbest[0].text for nbest, _ in predictions]
    assert [bool(text) for text in logged] == [True, False, True]


def test_sampling_repeats_after_reseeding(load, news):
    model, samples = load("--sampling --beam 1 --max-len-b 8"), []
    for reseeds in (True, False, True):
        if reseeds:
            model.reseed()
        samples.append(model.predict(news[0]))
    assert samples[0] == samples[2] != samples[1]
