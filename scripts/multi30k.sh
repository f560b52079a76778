#!/usr/bin/env bash
# Train one small model on Multi30k En-De with fairseq's own commands, and score it on test2016.
# A quarter of an hour on one core. Run it again to resume. Needs `pip install sentencepiece`.
#
#   scripts/multi30k.sh RAW OUT [flags for fairseq-train]
#
# RAW holds Multi30k's {train,val,test_2016_flickr}.{en,de}.gz (docs/results.md says where from).
set -euo pipefail
[ $# -ge 2 ] || { echo "error: usage: $0 RAW OUT [flags for fairseq-train]" >&2; exit 2; }
raw=$1 out=$2
shift 2
for file in "$raw"/{train,val,test_2016_flickr}.{en,de}.gz; do
  [ -f "$file" ] || { echo "error: $file is missing" >&2; exit 1; }
done
command -v fairseq-caps > /dev/null ||
  { echo "error: fairseq-caps is not on the path; run . .venv/bin/activate first" >&2; exit 1; }
plugin=(--user-dir "$(fairseq-caps path)")

if [ ! -d "$out/data-bin" ]; then
  mkdir -p "$out/text"
  for name in {train,val,test_2016_flickr}.{en,de}; do
    gzip -dc "$raw/$name.gz" > "$out/text/$name"
  done
  (cd "$out/text" && python - <<'PYTHON'
import sentencepiece as spm

spm.SentencePieceTrainer.train(
    input="train.en,train.de", model_prefix="spm", model_type="bpe", vocab_size=4000,
    character_coverage=1.0, minloglevel=2,
)
model = spm.SentencePieceProcessor("spm.model")
for split in ("train", "val", "test_2016_flickr"):
    for lang in ("en", "de"):
        with open(f"{split}.{lang}", "rb") as text, open(f"{split}.spm.{lang}", "wb") as pieces:
            for line in text:
                pieces.write(" ".join(model.encode(line.decode(), out_type=str)).encode() + b"\n")
PYTHON
  )
  rm -rf "$out/data-bin.part"
  fairseq-preprocess -s en -t de --joined-dictionary --destdir "$out/data-bin.part" \
    --trainpref "$out/text/train.spm" --validpref "$out/text/val.spm" \
    --testpref "$out/text/test_2016_flickr.spm"
  mv "$out/data-bin.part" "$out/data-bin"
fi

fairseq-train "$out/data-bin" "${plugin[@]}" --save-dir "$out/checkpoints" \
  --arch caps_transformer_tiny --encoder-layers 3 --decoder-layers 3 \
  --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 \
  --encoder-attention-heads 4 --decoder-attention-heads 4 \
  --encoder-normalize-before --decoder-normalize-before --share-all-embeddings --dropout 0.1 \
  --criterion label_smoothed_cross_entropy --label-smoothing 0.1 \
  --optimizer adam --adam-betas '(0.9, 0.98)' --lr 4e-3 --lr-scheduler inverse_sqrt \
  --warmup-updates 300 --max-tokens 1500 --max-epoch 6 --seed 1 --distributed-world-size 1 \
  --num-workers 0 --no-epoch-checkpoints --log-format simple "$@"

fairseq-generate "$out/data-bin" "${plugin[@]}" --path "$out/checkpoints/checkpoint_last.pt" \
  --beam 4 --batch-size 64 --post-process sentencepiece --results-path "$out"
# fairseq prints in order of length, and its own BLEU is not made against the raw references.
grep -a '^D-' "$out/generate-test.txt" | sort -t- -k2,2n | cut -f3 > "$out/test2016.de"
sacrebleu "$out/text/test_2016_flickr.de" -i "$out/test2016.de" -w 2 -f text
