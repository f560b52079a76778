"""A recipe that starts from a data-bin and a checkpoint of fairseq's own commands."""

import io
import json
import re
import shutil

import pytest
import torch
from sacremoses import MosesTokenizer
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

from fairseq_caps.cli import main
from fairseq_caps.experiment import Translator
from fairseq_caps.models import dictionaries
from fairseq_caps.text.lines import read_lines

pytestmark = pytest.mark.slow

RECIPE = """
format_version = 1
seeds = [1]

[data]
corpus = "custom"
source_lang = "en"
target_lang = "de"
data_bin = "bin"
subword_model = "codes"
valid = "text/dev"
test = "text/news"

[graft]
from = "theirs.pt"

[train]
flags = '''--optimizer adam --lr 1e-12 --max-update 2 --max-tokens 200 --num-workers 0
--caps-backend eager --ema-decay 0.9'''
tokens_per_update = 200
weights = "ema"

[decode]
flags = "--beam 2 --max-len-b 8 --num-workers 0"

[score]
endpoint = ["news"]

[systems]
stock.flags = "--caps-positions none"
em.flags = "--caps-routing em"
"""


@pytest.fixture(scope="module")
def baseline(new_lab, fairseq, tmp_path_factory):
    """A lab with `bin`, `codes` and `theirs.pt`, and the loss that fairseq-train gave for it."""
    root = new_lab(tmp_path_factory.mktemp("baseline")).root
    text = {
        path.name: [
            MosesTokenizer(path.suffix[1:]).tokenize(line, return_str=True)
            for line in read_lines(path)
        ]
        for path in (root / "text").iterdir()
    }
    with open(root / "codes", "w") as codes:
        learn_bpe(io.StringIO("\n".join(text["train.en"] + text["train.de"])), codes, 300)
    bpe = BPE(io.StringIO((root / "codes").read_text()))
    for name, lines in text.items():
        (root / name).write_text("".join(f"{bpe.process_line(line)}\n" for line in lines))
    flags = "-s en -t de --trainpref train --validpref dev --joined-dictionary --destdir bin"
    fairseq("preprocess", flags, "--padding-factor 128", cwd=root)
    flags = "bin --arch transformer_iwslt_de_en --decoder-embed-dim 24 --decoder-ffn-embed-dim 40"
    flags += " --share-all-embeddings --encoder-normalize-before --decoder-normalize-before"
    flags += " --activation-fn gelu --dropout 0 --lr 1e-2 --max-update 200 --no-epoch-checkpoints"
    done = fairseq("train", fairseq.small, fairseq.training, flags, cwd=root)
    state = torch.load(root / "checkpoints/checkpoint_last.pt")
    del state[dictionaries.KEY]  # which only our plugin stores
    torch.save(state, root / "theirs.pt")
    shutil.rmtree(root / "checkpoints")
    return root, float(re.findall(r'"valid_loss": "(.*?)"', done.stdout + done.stderr)[-1])


@pytest.fixture
def own(baseline, lab):
    shutil.copytree(baseline[0], lab.root, dirs_exist_ok=True)
    lab.recipe.write_text(RECIPE)
    return lab


def final_loss(lab, system):
    stored = json.loads((lab.training(system) / "translations/dev.loss.json").read_text())
    bits, tokens = map(sum, zip(*stored["sentences"], strict=True))
    return bits / tokens


def test_every_system_starts_as_the_checkpoint(own, baseline, tmp_path):
    before = (own.root / "theirs.pt").read_bytes()
    own.run()
    assert (own.root / "theirs.pt").read_bytes() == before
    for system in ("stock", "em"):
        assert own.summary(system)["valid_loss"] == pytest.approx(baseline[1], abs=1e-3)
        # That is of the trained weights. This is of their EMA, which translates.
        assert own.summary(system)["valid_loss"] == pytest.approx(final_loss(own, system), abs=1e-3)
    translations = own.lines("em", "news")
    assert translations == own.lines("stock", "news")
    assert len(set(translations)) > 10
    assert "All seeds share one start, theirs.pt." in (own.out / "report.md").read_text()

    # The run needs the originals no more.
    shutil.rmtree(own.root / "bin")
    (own.root / "theirs.pt").unlink()
    assert own.run() == []
    main(["export", str(own.out), "--system", "em", "--out", str(tmp_path / "export")])
    sources = read_lines(own.root / "text/news.en")
    assert Translator(tmp_path / "export", cpu=True).translate(sources) == translations


def test_flags_that_would_change_its_shape_are_refused(own):
    causes = {
        "--encoder-attention-heads 2": "would change --encoder-attention-heads",
        "--activation-fn relu": "would change --activation-fn",
        "--layernorm-embedding": "would change --layernorm-embedding",
        "--decoder-layers-to-keep 0": "would change --decoder-layers-to-keep",
        "--arch caps_transformer_tiny": "leave out --arch",
        "--finetune-from-model x.pt": "cannot start from another checkpoint",
    }
    for flag, cause in causes.items():
        assert cause in own.refused("--", *flag.split())


def with_rows(change, stacks=("encoder", "decoder")):
    def edit(state):
        state["cfg"]["model"].share_all_embeddings = len(stacks) == 2
        state["cfg"]["model"].share_decoder_input_output_embed = True
        for name, rows in state["model"].items():
            if name.startswith(stacks) and re.search("embed_tokens|output_projection", name):
                state["model"][name] = change(rows)

    return edit


def reversed_from(first):
    return lambda rows: torch.cat([rows[:first], rows[first:].flip(0)])


def test_a_checkpoint_that_does_not_fit_the_data_is_refused(own, damage):
    path = own.root / "theirs.pt"
    sound, source = path.read_bytes(), own.root / "bin/dict.en.txt"
    joint = source.read_text()
    causes = {
        r"has \d+ source symbols, but the data has": with_rows(lambda rows: rows[:-8]),
        r"does not know dict\.de\.txt": with_rows(reversed_from(4)),
        r"does not know dict\.de\.txt.* rare": with_rows(reversed_from(100)),
        "translates en to fr, but": lambda state: state["cfg"]["task"].update(
            source_lang="en", target_lang="fr"
        ),
        "--arch lstm": lambda state: vars(state["cfg"]["model"]).update(arch="lstm", _name="lstm"),
    }
    for cause, edit in causes.items():
        state = torch.load(io.BytesIO(sound))
        edit(state)
        torch.save(state, path)
        assert re.search(cause, own.refused())
    source.write_text(joint.replace("madeupword0000", "separate"))
    shutil.rmtree(own.out)
    with_rows(reversed_from(4), ("encoder",))(state := torch.load(io.BytesIO(sound)))
    torch.save(state, path)
    assert "does not know dict.en.txt" in own.refused()
    path.write_bytes(sound)
    damage(path)
    assert "theirs.pt is damaged" in own.refused()


def test_the_other_direction_is_refused(own):
    own.edit('source_lang = "en"\ntarget_lang = "de"', 'source_lang = "de"\ntarget_lang = "en"')
    assert "translates the other way" in own.refused()


def test_a_few_misplaced_symbols_are_found_in_its_own_data_bin(own, baseline):
    state = torch.load(own.root / "theirs.pt")
    state["cfg"]["task"]["data"] = str(other := shutil.copytree(own.root / "bin", own.root / "old"))
    lines = (other / "dict.de.txt").read_text().splitlines(keepends=True)
    (other / "dict.de.txt").write_text("".join([*lines[:50], lines[51], lines[50], *lines[52:]]))
    torch.save(state, own.root / "theirs.pt")
    assert "has another target dictionary: symbol 54 is" in own.refused()
