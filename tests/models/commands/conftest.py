"""For fairseq's own commands, each in its own process, on a capsule model."""

import json
import re

import pytest
import torch


@pytest.fixture(scope="session")
def caps():
    return (
        "--arch caps_transformer_tiny --caps-positions Enc1,Dec1-2,EDtop --caps-iterations 2 "
        "--caps-num-output 6 --caps-backend eager"
    )


@pytest.fixture(scope="session")
def bleu():
    return '--eval-bleu --eval-bleu-args {"beam":2,"max_len_b":10} --store-ema'


@pytest.fixture(scope="session")
def train(fairseq, data_bin, caps):
    def train(folder, *flags, **options):
        shared = (data_bin, caps, fairseq.small, fairseq.training, "--save-dir", folder)
        return fairseq("train", *shared, *flags, **options)

    return train


@pytest.fixture(scope="session")
def trained(train, tmp_path_factory, bleu):
    folder = tmp_path_factory.mktemp("trained")
    (folder / "log").write_text(
        train(folder, bleu, "--max-epoch 2 --save-interval-updates 4").stdout
    )
    return folder


@pytest.fixture(scope="session")
def weights():
    def weights(path):
        stored = torch.load(path, weights_only=True)["model"]
        # Upstream's fairseq stores an uninitialised buffer, only for its type.
        return {name: tensor for name, tensor in stored.items() if "_float_tensor" not in name}

    return weights


@pytest.fixture(scope="session")
def logged():
    def logged(output, name):
        return [json.loads(line) for line in re.findall(rf'\{{.*"{name}".*\}}', output)]

    return logged


@pytest.fixture(scope="session")
def translations():
    def translations(output):
        rows = re.findall(r"^D-(\d+)\t(\S+)\t(.*)$", output, re.MULTILINE)
        return {int(number): (float(score), text) for number, score, text in rows}

    return translations
