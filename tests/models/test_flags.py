import pytest

from fairseq_caps.routing import CapsuleBlock
from fairseq_caps.routing.positions import parse_positions


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ED6,Dec6", "Dec6 ED6"),
        ("EDtop,Dectop", "Dec6 ED6"),
        (" ed 6 ,  DEC TOP ", "Dec6 ED6"),
        ("Enctop", "Enc4"),
        ("Enc1-3,Dec5 - top", "Dec5 Dec6 Enc1 Enc2 Enc3"),
        ("ED6,EDtop,ED5-6", "ED5 ED6"),
        (" None ", ""),
    ],
)
def test_positions(text, expected):
    positions = parse_positions(text, encoder_layers=4, decoder_layers=6)
    assert " ".join(map(str, positions)) == expected


@pytest.mark.parametrize(
    ("flag", "value", "allowed"),
    [
        ("--caps-positions", "Dec7", "the decoder has 6 layers (Dec1 to Dec6)"),
        ("--caps-positions", "Enc0", "the encoder has 6 layers (Enc1 to Enc6)"),
        ("--caps-positions", "ED2-9", "ED1 to ED6"),
        ("--caps-positions", "Enc5-2", "Enc2-5"),
        ("--caps-positions", "ED6 Dec6", "such as ED6,Dec6"),
        ("--caps-positions", "none,ED6", "must be none, all, or"),
        ("--caps-positions", "Cross6", "Enc, Dec and ED"),
        ("--caps-routing", "soft", "dynamic, em"),
        ("--caps-num-output", "7", "1, 2, 4, 8, 16, 32, 64, 128, 256, 512"),
        ("--caps-num-output", "0", "must divide the model width, 512"),
        ("--caps-iterations", "0", "1 or more"),
        ("--caps-iterations", "2.5", "whole number"),
        ("--caps-ffn-dim", "-4", "1 or more"),
        ("--caps-em-temperature", "0.0", "above 0"),
        ("--caps-em-temperature", "nan", "finite"),
        ("--caps-em-temperature", "hot", "number"),
        ("--caps-iterations", "100000000", "at most 1,000"),
        ("--caps-backend", "fast", "tuned, reference, eager, compiled"),
        ("--decoder-attention-heads", "7", "must divide the model width, 512"),
    ],
)
def test_a_wrong_value_is_named_with_what_is_allowed(parse, flag, value, allowed):
    with pytest.raises(ValueError, match=f"^{flag} {value}: ") as raised:
        parse(["--arch", "caps_transformer_base", flag, value])
    assert allowed in str(raised.value)


@pytest.mark.slow
def test_a_wrong_value_ends_the_command_with_one_line(fairseq):
    done = fairseq("train", "data --arch caps_transformer_base --caps-positions Dec7", check=False)
    assert done.returncode == 1
    line = "error: --caps-positions Dec7: the decoder has 6 layers (Dec1 to Dec6)\n"
    assert done.stderr == line


def test_other_refusals(parse, monkeypatch):
    with pytest.raises(ValueError, match="no ED position"):
        parse("--arch caps_transformer_base --no-cross-attention")
    with pytest.raises(ValueError, match="--caps-routing soft"):
        parse("--arch caps_transformer_base --caps-positions none --caps-routing soft")
    monkeypatch.setenv("FAIRSEQ_CAPS_BACKEND", "fast")
    with pytest.raises(ValueError, match=r"^FAIRSEQ_CAPS_BACKEND=fast: must be one of tuned"):
        parse("--arch caps_transformer_base")


def test_a_flag_that_the_routing_ignores_is_reported(small, caplog):
    small("--caps-routing uniform --caps-iterations 5")
    assert "--caps-iterations has no effect with --caps-routing uniform" in caplog.messages


def test_each_flag_reaches_the_block(small):
    model = small(
        "--caps-positions Enc1 --caps-num-output 6 --caps-iterations 2 --caps-ffn-dim 10 "
        "--caps-em-temperature 1.5 --caps-keep-out-proj --caps-backend reference"
    )
    block = model.encoder.layers[0].self_attn.out_proj
    options = {"num_output": 6, "iterations": 2, "ffn_dim": 10, "em_temperature": 1.5}
    assert block.settings == CapsuleBlock(24, 4, keep_out_proj=True, **options).settings
    assert block.backend == "reference"
