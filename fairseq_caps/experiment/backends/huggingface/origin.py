"""Finding a pretrained model, in a folder or on the hub, and copying it into a run."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
import transformers

from fairseq_caps import files
from fairseq_caps.errors import UsageError
from fairseq_caps.experiment.backends.huggingface import networks
from fairseq_caps.experiment.store.origin import Source

_CONFIG = "config.json"


def identify(source: Source) -> str:
    if isinstance(source, str):
        with _opening(source):
            snapshot = Path(huggingface_hub.hf_hub_download(source, _CONFIG)).parent
        return f"{source}, revision {snapshot.name}"
    if not (source / _CONFIG).is_file():
        raise UsageError(f"[model] pretrained: {source} is not a model's folder, with a {_CONFIG}")
    # Not the folders within it, which may be Trainer's checkpoints.
    paths = sorted(path for path in source.glob("[!.]*") if path.is_file())
    return f"SHA-256 {hashlib.sha256(' '.join(map(files.checksum, paths)).encode()).hexdigest()}"


def copy_origin(source: Source, target: Path) -> None:
    with _opening(source):
        network, tokenizer = networks.load_base(source), _load_tokenizer(source)
    network.save_pretrained(target)
    tokenizer.save_pretrained(target)


@contextlib.contextmanager
def _opening(source: Source) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # each library beneath has kinds of its own
        cause = " ".join(str(error).split())[:300]
        what = (
            "is not a folder, and cannot be had from the hub"
            if isinstance(source, str)
            else "cannot be opened"
        )
        raise UsageError(f"[model] pretrained: {source} {what}: {cause}") from None


def _load_tokenizer(source: Source) -> transformers.PreTrainedTokenizerBase:
    """Load the tokeniser. Without its files, transformers would give one that knows no word."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    names = tokenizer.vocab_files_names.values()
    if isinstance(source, Path) and names and not any((source / name).exists() for name in names):
        raise UsageError(f"[model] pretrained: {source} has no tokeniser; save that there too")
    return tokenizer
