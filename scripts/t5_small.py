#!/usr/bin/env python3
"""Fine-tune mergers alone in a T5 that translates English to German, against two controls.

See study/t5-small.md. The same command resumes after the last finished training.
"""

import argparse
import functools
import json
import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from sacremoses import MosesDetokenizer

from fairseq_caps import files, pretrained, scoring
from fairseq_caps.cli.arguments import at_least
from fairseq_caps.display import progress
from fairseq_caps.errors import UsageError
from fairseq_caps.text.lines import read_lines

PREFIX = "translate English to German: "
POSITIONS = "EDtop,Dectop"
CONTROLS = ("uniform", "lora")
PROTOCOLS = ("sacrebleu", "nist", "tokenized", "compound-split")
TUNING_SEED = 0  # not among the tested ones, which it would flatter
LONGEST = 100  # words of a training sentence
RECORD = "settings.json"

Pair = tuple[str, str]


def read_pairs(prefix: str) -> list[Pair]:
    english, german = (read_lines(f"{prefix}.{language}") for language in ("en", "de"))
    if len(english) != len(german):
        raise UsageError(f"{prefix}: {len(english):,} English lines and {len(german):,} German")
    return list(zip(english, german, strict=True))


@functools.cache
def training_pairs(prefix: str) -> list[Pair]:
    """Read the tokenised training pairs and detokenise them, since T5 reads plain text."""
    english, german = MosesDetokenizer("en"), MosesDetokenizer("de")
    split = [(source.split(), target.split()) for source, target in read_pairs(prefix)]
    kept = [pair for pair in split if all(0 < len(side) <= LONGEST for side in pair)]
    return [(english.detokenize(source), german.detokenize(target)) for source, target in kept]


def trainable(model: torch.nn.Module) -> list[torch.nn.Parameter]:
    return [weight for weight in model.parameters() if weight.requires_grad]


def count_trainable(model: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in trainable(model))


class Study:
    def __init__(self, folder: Path, settings: argparse.Namespace) -> None:
        self.folder, self.settings = folder, settings
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(settings.model)
        self.valid = read_pairs(settings.valid)[: settings.valid_size]

    def base(self) -> Any:
        """Load the stock model. Dropout stays off, so a seed's systems differ only in weights."""
        load = transformers.AutoModelForSeq2SeqLM.from_pretrained
        return load(self.settings.model, use_kernels=False).eval()

    def build(self, system: str) -> Any:
        if system != "lora":
            return pretrained.attach(self.base(), system, POSITIONS, freeze_base=True)
        model, wanted = self.base(), count_trainable(self.build("uniform"))
        config = model.config
        rank = round(wanted / (8 * (config.d_model + config.num_heads * config.d_kv)))
        top = rf"decoder\.block\.{config.num_decoder_layers - 1}\..*Attention\.[qkvo]"
        lora = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=top)
        return peft.get_peft_model(model, lora).eval()

    def batch(self, pairs: Sequence[Pair]) -> dict[str, torch.Tensor]:
        sources, targets = [PREFIX + pair[0] for pair in pairs], [pair[1] for pair in pairs]
        batch = dict(
            self.tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        )
        batch["labels"][batch["labels"] == self.tokenizer.pad_token_id] = -100
        return batch

    def in_order_of_length(self, pairs: Sequence[Pair]) -> Iterator[tuple[list[int], Any]]:
        order = sorted(range(len(pairs)), key=lambda index: len(pairs[index][0]))
        for start in range(0, len(order), 32):
            indices = order[start : start + 32]
            yield indices, self.batch([pairs[index] for index in indices])

    def training_batches(self, seed: int) -> list[list[Pair]]:
        """Sample pairs without repeats, and group them into batches of similar lengths."""
        pairs, updates = training_pairs(self.settings.train), self.settings.updates
        if (needed := updates * self.settings.batch_size) > len(pairs):
            raise UsageError(f"these updates need {needed:,} pairs, but --train has {len(pairs):,}")
        random = torch.Generator().manual_seed(seed)
        sample = torch.randperm(len(pairs), generator=random)[:needed].tolist()
        sample.sort(key=lambda index: len(pairs[index][1]))
        rows = torch.tensor(sample).view(updates, -1)
        return [[pairs[i] for i in row] for row in rows[torch.randperm(updates, generator=random)]]

    def trained(self, system: str, rate: float, seed: int) -> Any:
        batches = self.training_batches(seed)
        torch.manual_seed(seed)
        model = self.build(system)
        optimizer = torch.optim.Adam(trainable(model), rate)
        schedule = transformers.get_linear_schedule_with_warmup(
            optimizer, len(batches) // 10, len(batches)
        )
        # One divisor for all batches, so that a short sentence's tokens count no more.
        words = sum(len(pair[1].split()) for pairs in batches for pair in pairs) / len(batches)
        with progress.task(f"{system}, rate {rate:g}, seed {seed}", len(batches)) as show:
            for done, batch in enumerate(map(self.batch, batches), 1):
                (model(**batch).loss * batch["labels"].ge(0).sum() / words).backward()
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
                show(done)
        return model

    @torch.no_grad()
    def valid_loss(self, model: Any) -> float:
        """Measure the validation loss, in bits a token."""
        nats, tokens = 0.0, 0
        for _, batch in self.in_order_of_length(self.valid):
            count = int(batch["labels"].ge(0).sum())
            nats, tokens = nats + model(**batch).loss.item() * count, tokens + count
        return nats / tokens / math.log(2)

    def best_rate(self, system: str) -> float:
        path = self.folder / f"{system}-rates.json"
        losses = json.loads(path.read_text()) if path.exists() else {}
        for rate in self.settings.rates:
            if str(rate) not in losses:
                loss = self.valid_loss(self.trained(system, rate, TUNING_SEED))
                losses[str(rate)] = loss if math.isfinite(loss) else None
                files.write_json(path, losses)
        return min(self.settings.rates, key=lambda rate: losses[str(rate)] or math.inf)

    def translate(self, model: Any, path: Path) -> None:
        pairs, lines = read_pairs(self.settings.test), {}
        with progress.task(f"translating to {path.name}", len(pairs)) as show:
            for indices, batch in self.in_order_of_length(pairs):
                del batch["labels"]
                longest = 2 * batch["input_ids"].shape[1] + 10
                ids = model.generate(**batch, num_beams=self.settings.beam, max_new_tokens=longest)
                lines |= zip(indices, self.tokenizer.decode(ids, True), strict=True)
                show(len(lines))
        files.write_text(path, "".join(f"{lines[index]}\n" for index in range(len(pairs))))

    def translations(self, system: str) -> list[Path]:
        paths = []
        for seed in range(1, self.settings.seeds + 1):
            paths.append(self.folder / f"{system}-seed{seed}.de")
            if not paths[-1].exists():
                model = self.trained(system, self.best_rate(system), seed)
                if system == self.settings.routing:
                    pretrained.save(model, paths[-1].with_suffix(""))
                self.translate(model, paths[-1])
        return paths

    def run(self) -> None:
        reference, stock = f"{self.settings.test}.de", self.folder / "stock.de"
        self.training_batches(TUNING_SEED)  # bad files should not wait for the first translation
        if not stock.exists():
            self.translate(self.base(), stock)
        for protocol in PROTOCOLS:
            result = scoring.compare({"stock": stock}, reference, protocol=protocol)
            print(f"stock, {protocol}: BLEU {result['stock'].bleu:.2f}")
        print(f"stock: validation loss {self.valid_loss(self.base()):.3f}")
        routing = self.settings.routing
        translations = {system: self.translations(system) for system in (routing, *CONTROLS)}
        for system in translations:
            weights = count_trainable(self.build(system))
            print(f"{system}: {weights:,} weights, rate {self.best_rate(system):g}")
        # The stock model has no luck of training: it is the same under every seed.
        warnings.filterwarnings("ignore", "two seeds of stock are the same")
        translations = {"stock": [stock] * self.settings.seeds, **translations}
        for names in list(translations), *([control, routing] for control in CONTROLS):
            systems = {name: translations[name] for name in names}
            print(f"\n{scoring.compare(systems, reference, paired_seeds=True).format('table')}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="a folder for the translations, the adapters and the rates' losses")
    add("--train", required=True, metavar="PREFIX", help="PREFIX.en and .de, tokenised by Moses")
    add("--valid", required=True, metavar="PREFIX", help="plain text; it chooses the rates")
    add("--test", required=True, metavar="PREFIX", help="plain text")
    add("--model", default="google-t5/t5-small")
    add("--routing", default="dynamic", choices=("em", "dynamic"))
    add("--rates", default=[1e-4, 3e-4, 1e-3, 3e-3], type=float, nargs="+")
    counts = {"updates": 150, "batch-size": 16, "seeds": 3, "valid-size": 500, "beam": 1}
    for name, default in counts.items():
        add(f"--{name}", default=default, type=at_least(1), metavar="N", help=f"default: {default}")
    settings = parser.parse_args(argv)
    folder = vars(settings).pop("out")
    transformers.logging.disable_progress_bar()
    study = Study(folder, settings)
    record = {"format_version": 1, **vars(settings)}
    del record["seeds"]  # more can be added
    if (folder / RECORD).exists() and any(folder.glob("*.de")):
        stored = json.loads((folder / RECORD).read_text())
        if changed := [name for name in record if stored.get(name) != record[name]]:
            raise UsageError(f"{folder} was made with another {changed[0]}; give a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    files.write_json(folder / RECORD, record)
    study.run()


if __name__ == "__main__":
    try:
        main()
    except (UsageError, OSError) as error:
        sys.exit(f"error: {error}")
