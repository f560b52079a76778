"""The measurements behind `fairseq-caps bench`."""
