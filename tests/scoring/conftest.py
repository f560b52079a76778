import random

import pytest

TEXT = (
    "Der Hund die Katze läuft schnell über eine Straße und sieht zwei Kinder im Park, "
    "E-Mail 3,5 (heute) »gern« mit ohne Haus Baum rot grün alt neu"
)
WORDS = TEXT.split()


class Corpus:
    """Random sentences as a reference, and systems that get a share of their words wrong."""

    def __init__(self, size=60, seed=0):
        rng = random.Random(seed)
        self.ref = [" ".join(rng.choices(WORDS, k=rng.randint(3, 14))) + "." for _ in range(size)]

    def system(self, seed, errors=0.3):
        rng = random.Random(f"system {seed}")

        def translate(word):
            wrong = rng.choices(WORDS, k=rng.randint(0, 2))
            return wrong if rng.random() < errors else [word]

        return [" ".join(w for word in line.split() for w in translate(word)) for line in self.ref]


@pytest.fixture(scope="session")
def make_corpus():
    return Corpus


@pytest.fixture(scope="session")
def corpus():
    return Corpus()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes lines to a file in the working folder, and gives back its name."""
    monkeypatch.chdir(tmp_path)

    def write(name, lines, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes("".join(f"{line}\n" for line in lines).encode(encoding))
        return name

    return write


@pytest.fixture(scope="session")
def wmt22(shared_data):
    return lambda part: shared_data / f"wmt22_systems/generaltest2022.en-de.{part}.de"
