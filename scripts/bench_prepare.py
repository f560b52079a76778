"""Time `fairseq-caps prepare` against the same steps through the usual commands. Linux only.

    python scripts/bench_prepare.py SEED [SEED ...] --out DIR --pairs 100000 1000000

Each SEED is the prefix of real text, SEED.en and SEED.de. The corpus is made from it so that no
cache can flatter either side: each line joins halves of two real ones, and each rare word gives
way to a made-up one from a Zipf distribution with no end, so the vocabulary never stops growing.

With --formats, it also writes the training pairs in those formats, and times their readers alone.
"""

import argparse
import collections
import itertools
import json
import os
import random
import re
import resource
import shutil
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

from sacremoses import MosesDetokenizer

from fairseq_caps.text.lines import iter_lines, read_lines

LANGS = ("en", "de")
HELD_OUT = 1000
RARE = 2  # occurrences in the seed text
# P(rank > r) falls as r ** -TAIL, so the vocabulary grows as pairs ** (1 / (1 + TAIL)).
TAIL, SCALE = 0.6, 5000

OURS = """
fairseq-caps prepare custom --source-lang en --target-lang de --out . \
  --train "$TEXT/$TRAIN" --valid "$TEXT/dev" --test "$TEXT/test" --vocab-size $SIZE \
  $SUBWORDS --workers $CORES
"""
# Reads a file as `prepare` does, and passes over its pairs once.
READ = """
import json, pathlib, re, sys, tempfile, time
from fairseq_caps.corpora import known, options
path = pathlib.Path(sys.argv[1])
job = options.resolve("custom", source_lang="en", target_lang="de", train=path, valid=path)
corpus = known.definitions()["custom"].locate(job)
with tempfile.TemporaryDirectory(dir=path.parent) as folder:
    start = time.process_time()
    pairs = sum(1 for _ in corpus.read_train(pathlib.Path(folder))[0].pairs())
    seconds = round(time.process_time() - start, 1)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
row = {"file": path.name, "pairs": pairs, "file_mb": round(path.stat().st_size / 1e6)}
print(json.dumps({**row, "cpu_seconds": seconds, "peak_mb": round(peak / 1e6)}))
"""
SUBWORDS = {
    "bpe": "--moses --max-words 80",
    "sentencepiece": "--moses --max-words 80 --subword sentencepiece",
    "raw": "--raw",
}
# The two languages are tokenised side by side, which is faster than each in turn on all cores.
TOOLS = r"""
step() { echo "$1: done in $((SECONDS - last)) s" >&2; last=$SECONDS; }; last=0
UNESCAPE="s/&apos;/'/g; s/&quot;/\"/g; s/&lt;/</g; s/&gt;/>/g; s/&#124;/|/g; s/&#91;/[/g"
UNESCAPE+='; s/&#93;/]/g; s/&amp;/\&/g'  # the sacremoses command always escapes
for lang in en de; do
  cat "$TEXT"/{dev,test,train}.$lang |
    sacremoses -q -l $lang -j $(((CORES + 1) / 2)) normalize tokenize |
    sed "$UNESCAPE" > all.$lang &
done
wait
for lang in en de; do
  head -n $HELD all.$lang > dev.$lang
  sed -n "$((HELD + 1)),$((2 * HELD))p" all.$lang > test.$lang
done
paste all.en all.de | tail -n +$((2 * HELD + 1)) | awk -F '\t' '{
  a = split($1, words, " "); b = split($2, words, " ")
  if (a && b && a <= 80 && b <= 80 && a <= 9 * b && b <= 9 * a) {
    print $1 > "train.en"; print $2 > "train.de"
  }
}'
step "tokenising and cleaning"
cat train.en train.de > both
subword-nmt learn-bpe -s $SIZE --num-workers $CORES -i both -o codes 2> /dev/null
step "learning subwords"
for lang in en de; do
  subword-nmt apply-bpe -c codes --num-workers $CORES -i train.$lang -o bpe.train.$lang
  for set in dev test; do subword-nmt apply-bpe -c codes < $set.$lang > bpe.$set.$lang; done
done
step "applying subwords"
fairseq-preprocess -s en -t de --joined-dictionary --workers $CORES --destdir data-bin \
  --trainpref bpe.train --validpref bpe.dev --testpref bpe.test > preprocess.log 2>&1
step binarising
"""


class Side:
    """One language of the seed text."""

    def __init__(self, lines: list[str], lang: str) -> None:
        detokenize = MosesDetokenizer(lang).detokenize  # a seed may be tokenised already
        # Only `prepare` removes invisible characters; without them, the results can be compared.
        lines = ["".join(filter(str.isprintable, " ".join(line.split()))) for line in lines]
        self.lines = [detokenize(line.split()).split() for line in lines]
        counts = collections.Counter(word for line in self.lines for word in line)
        self.rare = {word for word, count in counts.items() if count <= RARE and word.isalpha()}
        self.stock = sorted(self.rare)

    def line(self, first: int, second: int, cut: float, rng: random.Random) -> str:
        start, end = self.lines[first], self.lines[second]
        words = start[: round(cut * len(start))] + end[round(cut * len(end)) :]
        return " ".join([self.made_up(rng) if word in self.rare else word for word in words])

    def made_up(self, rng: random.Random) -> str:
        rank = int(SCALE * (rng.paretovariate(TAIL) - 1))
        mixed, size = rank * 2_654_435_761, len(self.stock)
        head, tail = self.stock[mixed % size], self.stock[mixed // size % size]
        return head[: len(head) * 2 // 3] + tail[len(tail) // 2 :]


def make_text(seeds: list[str], pairs: int, folder: Path) -> None:
    sides = [
        Side([line for seed in seeds for line in read_lines(f"{seed}.{lang}")], lang)
        for lang in LANGS
    ]
    rng, size = random.Random(0), len(sides[0].lines)
    folder.mkdir(parents=True, exist_ok=True)
    for name, count in {"dev": HELD_OUT, "test": HELD_OUT, "train": pairs}.items():
        with (
            open(folder / f"{name}.en", "w", encoding="utf-8") as english,
            open(folder / f"{name}.de", "w", encoding="utf-8") as german,
        ):
            for _ in range(count):
                choice = rng.randrange(size), rng.randrange(size), rng.uniform(0.25, 0.75)
                for side, file in zip(sides, (english, german), strict=True):
                    file.write(side.line(*choice, rng) + "\n")
    (folder / "done").touch()


Pairs = Iterator[tuple[str, ...]]


def write_tsv(pairs: Pairs, path: Path) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.writelines("\t".join(pair) + "\n" for pair in itertools.chain([LANGS], pairs))


def write_jsonl(pairs: Pairs, path: Path) -> None:
    with open(path, "w", encoding="utf-8") as file:
        for en, de in pairs:
            print(json.dumps({"translation": {"en": en, "de": de}}, ensure_ascii=False), file=file)


def write_parquet(pairs: Pairs, path: Path) -> None:
    import pyarrow.parquet

    column = [{"en": en, "de": de} for en, de in pairs]
    pyarrow.parquet.write_table(pyarrow.table({"translation": column}), path)


def write_tmx(pairs: Pairs, path: Path) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write('<tmx version="1.4">\n<header srclang="en"/>\n<body>\n')
        for pair in pairs:
            sides = zip(LANGS, map(escape, pair), strict=True)
            inner = "".join(f'<tuv xml:lang="{lang}"><seg>{x}</seg></tuv>\n' for lang, x in sides)
            file.write(f"<tu>\n{inner}</tu>\n")
        file.write("</body>\n</tmx>\n")


def write_xlsx(pairs: Pairs, path: Path) -> None:
    """Fill an empty workbook as Excel would, with the texts in a table of shared strings."""
    import openpyxl
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

    openpyxl.Workbook().save(empty := path.with_suffix(".empty"))
    sheet, strings = "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"
    with zipfile.ZipFile(empty) as template:
        parts = {name: template.read(name).decode() for name in template.namelist()}
    rows = [LANGS, *pairs]
    cell = '<c r="{}{}" t="s"><v>{}</v></c>'.format
    data = "".join(
        f'<row r="{n}">{cell("A", n, 2 * n - 2)}{cell("B", n, 2 * n - 1)}</row>'
        for n in range(1, len(rows) + 1)
    )
    parts[sheet] = re.sub("<sheetData.*sheetData>|<sheetData ?/>", "{}", parts[sheet]).format(
        f"<sheetData>{data}</sheetData>"
    )
    texts = "".join(f"<si><t>{escape(text)}</t></si>" for row in rows for text in row)
    parts[strings] = f'<sst xmlns="{SHEET_MAIN_NS}">{texts}</sst>'
    listed = f'<Override PartName="/{strings}" ContentType="{SHARED_STRINGS}"/></Types>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", listed)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        for name, text in parts.items():
            book.writestr(name, text)


WRITERS = {
    "tsv": write_tsv,
    "jsonl": write_jsonl,
    "parquet": write_parquet,
    "tmx": write_tmx,
    "xlsx": write_xlsx,
}


def in_format(folder: Path, suffix: str) -> Path:
    if not (path := folder / f"train.{suffix}").exists():
        pairs = zip(*(iter_lines(folder / f"train.{lang}") for lang in LANGS), strict=True)
        WRITERS[suffix](pairs, partial := folder / "partial")
        partial.rename(path)
    return path


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def resident_bytes(session: int) -> int:
    """Sum the memory of a process session. Shared pages count in each process, so it errs high."""
    pages = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        pages += int(fields[21]) if int(fields[3]) == session else 0
    return pages * os.sysconf("SC_PAGE_SIZE")


def measure(script: str, folder: Path, variables: dict[str, object]) -> dict[str, float]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    command = ["bash", "-euo", "pipefail", "-c", script]
    start, cpu_start, peak = time.perf_counter(), cpu_seconds_of_children(), 0
    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=sys.stderr, start_new_session=True
    ) as process:
        try:
            while process.poll() is None:
                peak = max(peak, resident_bytes(process.pid))
                time.sleep(0.2)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, 9)
    if process.returncode:
        sys.exit(f"error: the run in {folder} failed")
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(cpu_seconds_of_children() - cpu_start, 1),
        "peak_mb": round(peak / 1e6),
    }


def count_differing_lines(first: Path, second: Path) -> int:
    with open(first, "rb") as left, open(second, "rb") as right:
        return sum(a != b for a, b in itertools.zip_longest(left, right))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("seeds", nargs="+", metavar="SEED")
    parser.add_argument("--out", type=Path, required=True, help="a scratch folder")
    parser.add_argument("--pairs", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument(
        "--systems", nargs="*", choices=(*SUBWORDS, "tools"), default=["bpe", "raw", "tools"]
    )
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=[])
    parser.add_argument("--train-from", choices=WRITERS, help="a format, for the whole `prepare`")
    parser.add_argument("--vocab-size", type=int, default=32_000)
    parser.add_argument("--cores", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    for pairs in args.pairs:
        text = args.out.absolute() / f"text-{pairs}"
        if not (text / "done").exists():
            make_text(args.seeds, pairs, text)
        for suffix in args.formats:
            subprocess.run([sys.executable, "-c", READ, in_format(text, suffix)], check=True)
        train = in_format(text, args.train_from).name if args.train_from else "train"
        for system in args.systems:
            folder = text.with_name(f"{system}-{pairs}")
            variables = {"TEXT": text, "SIZE": args.vocab_size, "CORES": args.cores}
            variables |= {"SUBWORDS": SUBWORDS.get(system, ""), "HELD": HELD_OUT, "TRAIN": train}
            row: dict[str, object] = {"system": system, "pairs": pairs, "cores": args.cores}
            row |= measure(TOOLS if system == "tools" else OURS, folder, variables)
            for lang in LANGS if system not in ("raw", "tools") else ():
                counts = folder / "work" / "tokenized" / f"counts.{lang}"
                row[f"distinct_words_{lang}"] = counts.read_bytes().count(b"\n")
            ours = text.with_name(f"bpe-{pairs}") / "work"
            if system == "tools" and ours.exists():
                codes = ours / "models/bpe.codes", folder / "codes"
                row["merges_that_differ"] = count_differing_lines(*codes)
                for lang in LANGS:
                    both = ours / f"segmented/train.{lang}", folder / f"bpe.train.{lang}"
                    row[f"lines_that_differ_{lang}"] = count_differing_lines(*both)
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
