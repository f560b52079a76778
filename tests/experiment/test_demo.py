import re
import sys

import sacrebleu


def test_the_demo_learns_its_grammar_on_the_default_path(fairseq, tmp_path):
    output = fairseq.run(
        [sys.executable, "-m", "fairseq_caps.experiment.demo"], cwd=tmp_path
    ).stdout
    (folder,) = (tmp_path / "runs").iterdir()
    train, source, references, hypotheses = (
        (folder / name).read_text(encoding="utf-8").splitlines()
        for name in ("train.en", "test.en", "test.de", "test.hyp.de")
    )
    assert len(hypotheses) == len(references) == 100
    assert not set(train) & set(source)
    score = sacrebleu.corpus_bleu(hypotheses, [references]).score
    assert score > 80
    assert re.search(rf"^BLEU {score:.1f} ", output, re.MULTILINE)
    assert "compiling the forward pass" in (folder / "train.log").read_text()
    assert "compiling" not in (folder / "generate.log").read_text()
