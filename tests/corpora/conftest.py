import functools
import http.server
import random
import threading

import pytest

from fairseq_caps import download
from fairseq_caps.corpora import prepare

ENGLISH = "the small green house river bridge walks under sees children's mountain quickly and"
GERMAN = "das kleine grüne Haus Fluss Brücke geht unter sieht Kinder Berg schnell und"


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    """No test finds the user's data or cache unless it asks."""
    monkeypatch.delenv("FAIRSEQ_CAPS_DATA", raising=False)
    monkeypatch.setenv("FAIRSEQ_CAPS_CACHE", str(tmp_path / "cache"))
    real = download._download

    def on_loopback(remote, url, path):
        assert url.startswith("http://127.0.0.1:")
        real(remote, url, path)

    monkeypatch.setattr(download, "_download", on_loopback)


def made_up(count, seed):
    rng = random.Random(seed)
    words = list(zip(ENGLISH.split(), GERMAN.split(), strict=True))
    rows = [zip(*rng.choices(words, k=rng.randint(5, 9)), strict=True) for _ in range(count)]
    return [tuple(" ".join(side) + "." for side in row) for row in rows]


class Small:
    """A made-up corpus on disk, as the prefixes train, dev and news."""

    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "out"
        self.pairs = {"train": made_up(60, 1), "dev": made_up(5, 2), "news": made_up(7, 3)}
        for name, pairs in self.pairs.items():
            self.write_pairs(name, pairs)

    def write(self, name, lines, encoding="utf-8"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes("".join(f"{line}\n" for line in lines).encode(encoding))
        return path

    def write_pairs(self, name, pairs):
        for index, lang in enumerate(("en", "de")):
            self.write(f"{name}.{lang}", [pair[index] for pair in pairs])

    def options(self, **changes):
        places = {"train": "train", "valid": "dev", "test": "news"}
        options = {name: self.folder / place for name, place in places.items()}
        if not (changes.get("raw") or "subword_model" in changes):
            options["moses"] = True  # so few words cannot fill a vocabulary that has every byte
        return {"source_lang": "en", "target_lang": "de", "vocab_size": 40, **options, **changes}

    def argv(self, out="out"):
        given = {name: value for name, value in self.options().items() if name != "moses"}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
        return ["prepare", "custom", f"--out={self.folder / out}", "--moses", *flags]

    def __call__(self, out="out", **changes):
        return prepare("custom", self.folder / out, **self.options(**changes))


@pytest.fixture
def small(tmp_path):
    return Small(tmp_path)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A loopback server of the files in `served.folder`."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *args):
            server.asked.append(self.path)

        def log_error(self, *args):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(Handler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.folder, server.asked = folder, []
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
