"""From raw pairs to fairseq's files: words, cleaning, subwords, binarising. Each step streams."""
