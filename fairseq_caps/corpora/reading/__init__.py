"""From the files that users have to a `Corpus`: finding them, decoding them, and checking them."""
