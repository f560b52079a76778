"""`prepare --data-bin`: the dictionaries, training split and subwords that the user has already."""
