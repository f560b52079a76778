"""The LDC's files are licensed, so other Chinese text is wrapped in each of their forms."""

import random
from xml.sax.saxutils import escape

import pytest

from fairseq_caps.corpora import prepare
from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import read_lines

NAMES = ("mt02", "mt03", "mt04", "mt05", "mt06", "mt08")
ENCODING = "zh=gb18030,MT05/src=utf-8,*.xml=utf-8"
OWN = [
    ("我们明天去北京。", "We go to Beijing tomorrow."),
    ("朱镕基访问了欧洲。", "Zhu Rongji visited Europe."),  # 镕 is not in GB2312
    ("他在AT&T工作。", "He works at AT&T."),
    ("今天天气很好。", "The weather is good today."),
    ("她喜欢这本书。", "She likes this book."),
]
SETS = {**dict.fromkeys(NAMES, OWN), "mt02": [(f"好。{zh}", f"Yes. {en}") for zh, en in OWN]}


def four(english):
    """References that differ, so that a mix-up of any two shows."""
    return [[f"{start}{line}" for line in english] for start in ("", "So ", "Well, ", "And ")]


def documents(lines, sysid=None, *, seed=None, xml=False, upper=False):
    docs = []
    for start in range(0, len(lines), 2):
        doc, seg = ("DOC", "SEG") if upper else ("doc", "seg")
        system = f' sysid="{sysid}"' if sysid else ""
        rows = [f'<{doc} docid="AFC{start}"{system}>', "<p>"]
        for number, line in enumerate(lines[start : start + 2], 1):
            if xml:
                rows.append(f'<seg id="{number}">{escape(line)}</seg>')
            else:  # unquoted ids, bare ampersands, and segments over several lines
                rows += [f"<{seg} id={number}>", f" {line} ", f"</{seg}>"]
        docs.append([*rows, "</p>", f"</{doc}>"])
    if seed is not None:
        random.Random(seed).shuffle(docs)
    return [row for doc in docs for row in doc]


def wrap(kind, rows, attributes='srclang="Chinese"'):
    return [f'<{kind} setid="mt" {attributes}>', *rows, f"</{kind}>"]


def write_nist(small, train, sets):
    """Each year in another form."""

    def write(name, lines, encoding="utf-8"):
        small.write(f"ldc/{name}", lines, encoding)

    write("train.zh", [pair[0] for pair in train], "gb18030")
    write("train.en", [pair[1] for pair in train])
    zh = {name: [pair[0] for pair in pairs] for name, pairs in sets.items()}
    refs = {name: four([pair[1] for pair in pairs]) for name, pairs in sets.items()}

    write("mt02_chn_src.sgm", wrap("srcset", documents(zh["mt02"])), "gb18030")
    rows = [row for n, ref in enumerate(refs["mt02"]) for row in documents(ref, f"E{n}", seed=n)]
    write("mt02_chn_ref.sgm", wrap("refset", rows))

    write(
        "LDC/mt2003/src/chinese.sgm", wrap("SRCSET", documents(zh["mt03"], upper=True)), "gb18030"
    )
    write("LDC/mt2003/src/arabic.sgm", wrap("srcset", documents(["x"]), 'srclang="Arabic"'))
    write("LDC/mt2003/system.sgm", wrap("tstset", documents(refs["mt03"][0], "system")))
    for n, ref in enumerate(refs["mt03"]):
        write(
            f"LDC/mt2003/ref/E{n}.sgm", wrap("REFSET", documents(ref, f"E{n}", seed=n, upper=True))
        )

    write("mt04.zh", zh["mt04"], "gb18030")
    write("MT05/src", zh["mt05"])
    write("nist06.cn", zh["mt06"], "utf-16")
    for n in range(4):
        write(f"mt04.ref{n}", refs["mt04"][n])
        write(f"MT05/ref{n}", refs["mt05"][n])
        write(f"nist06.en{n}", refs["mt06"][n])

    head = ['<?xml version="1.0" encoding="UTF-8"?>', '<!DOCTYPE mteval SYSTEM "mteval.dtd">']
    source = wrap("srcset", documents(zh["mt08"], xml=True))
    write("mt08_src.xml", [*head, "<mteval>", *source, "</mteval>"])
    rows = [
        row
        for n, ref in enumerate(refs["mt08"])
        for row in wrap("refset", documents(ref, seed=n, xml=True), f'refid="r{n}"')
    ]
    write("mt08_ref.xml", [*head, "<mteval>", *rows, "</mteval>"])
    return small.folder / "ldc"


def assert_sets_are(prepared, sets):
    assert [one.name for one in (prepared.valid, *prepared.tests)] == list(sets)
    for one in (prepared.valid, *prepared.tests):
        chinese, english = zip(*sets[one.name], strict=True)
        assert read_lines(one.source) == list(chinese)
        assert list(map(read_lines, one.references)) == four(english)


@pytest.fixture
def ldc(small):
    return write_nist(small, OWN * 3, SETS)


@pytest.mark.slow
def test_each_form_and_an_output_folder_among_the_inputs(ldc):
    for _ in range(2):
        prepared = prepare(
            "nist-zh-en", ldc / "out", data_dir=ldc, encoding=ENCODING, vocab_size=20
        )
    assert_sets_are(prepared, SETS)
    assert read_lines(ldc / "out" / "work" / "tokenized" / "train.zh")[0] == "我们 明天 去 北京 。"
    assert read_lines(ldc / "out" / "work" / "tokenized" / "train.en")[0].startswith("we go to")


def test_missing_test_set_is_reported_and_the_others_go_on(ldc, small, capsys):
    (ldc / "mt08_ref.xml").unlink()
    (ldc / "mt04.ref3").unlink()
    prepared = prepare("nist-zh-en", small.out, data_dir=ldc, encoding=ENCODING)
    assert [one.name for one in prepared.tests] == ["mt03", "mt04", "mt05", "mt06"]
    err = capsys.readouterr().err
    assert "warning: mt08 is missing and is left out" in err
    assert "warning: mt04: published scores are against 4 references, and this has 3" in err


@pytest.mark.parametrize(
    ("gone", "message"),
    [("train.en", "expected train.zh and train.en"), ("mt02_chn_src.sgm", "mt02.zh and mt02.ref0")],
)
def test_missing_files_say_what_is_expected(ldc, small, gone, message):
    (ldc / gone).unlink()
    with pytest.raises(UsageError, match=f"{message}.*The LDC licenses"):
        prepare("nist-zh-en", small.out, data_dir=ldc)
    with pytest.raises(UsageError, match=r"--data-dir.*The LDC licenses"):
        prepare("nist-zh-en", small.out)


def test_two_candidates_are_never_guessed_between(ldc, small):
    small.write("ldc/mt04.tok.zh", ["x"] * 5)
    with pytest.raises(UsageError, match=r"mt04.tok.zh and .*mt04.zh could each be the source"):
        prepare("nist-zh-en", small.out, data_dir=ldc)
    prepared = prepare(
        "nist-zh-en", small.out, data_dir=ldc, encoding=ENCODING, test=f"mt04={ldc}/mt04"
    )
    assert_sets_are(prepared, SETS)


def test_reference_with_a_segment_missing(ldc, small):
    small.write("ldc/LDC/mt2003/ref/E2.sgm", wrap("refset", documents(["a"] * 4, "E2")))
    with pytest.raises(UsageError, match=r"E2.sgm .*lacks segment 1 of document AFC4"):
        prepare("nist-zh-en", small.out, data_dir=ldc, encoding=ENCODING)


@pytest.mark.slow
def test_real_chinese_through_training_to_a_four_reference_score(
    shared_data, small, fairseq, monkeypatch
):
    import sacrebleu

    from fairseq_caps.scoring import compare
    from fairseq_caps.text.generated import parse_hypotheses

    rows = [line.split("\t") for line in read_lines(shared_data / "tatoeba_zhen" / "cmn.txt")]
    train = [(chinese, english) for english, chinese, _ in rows[3000:3060]]
    news = [read_lines(shared_data / "wmt_zhen" / f"newstest2017.{x}") for x in ("zh", "en")]
    news = [(zh.strip(), en.strip()) for zh, en in zip(*news, strict=True)]
    sets = {name: news[11 * index : 11 * index + 11] for index, name in enumerate(NAMES)}
    sets["mt03"] = train[:21]  # a moment's training can only learn by heart
    ldc = write_nist(small, train, sets)
    prepared = prepare("nist-zh-en", small.out, data_dir=ldc, encoding=ENCODING, vocab_size=100)
    assert_sets_are(prepared, sets)

    monkeypatch.setenv("FAIRSEQ_CAPS_BACKEND", "eager")
    test, checkpoints = prepared.tests[0], small.folder / "checkpoints"
    fairseq(
        "train",
        prepared.data_bin,
        "--arch caps_transformer_tiny --encoder-layers 1 --decoder-layers 1 --dropout 0 --cpu",
        "--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --encoder-attention-heads 2",
        "--decoder-attention-heads 2 --optimizer adam --lr 5e-3 --max-tokens 1000 --max-update 60",
        "--validate-interval 60 --save-interval 60 --num-workers 0 --distributed-world-size 1",
        "--save-dir",
        checkpoints,
    )
    model = checkpoints / "checkpoint_last.pt"
    flags = f"--gen-subset {test.split} --beam 1 --max-len-b 20 --num-workers 0 --cpu --path"
    log = fairseq("generate", prepared.data_bin, flags, model).stdout
    lines = list(map(prepared.decode, parse_hypotheses(log.split("\n"), "log", expected=21)))
    path = small.write("hypotheses", lines)
    result = compare([path], test.references, protocol="nist")
    expected = sacrebleu.corpus_bleu(lines, list(map(read_lines, test.references)), lowercase=True)
    assert result.systems[0].bleu == pytest.approx(expected.score)
    assert expected.score > 50
