"""`fairseq-caps check`: whether this machine computes, trains and decodes as it should."""
