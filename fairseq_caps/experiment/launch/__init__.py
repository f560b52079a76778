"""How a run is carried out: the hardware, the commands, and their processes and ranks."""
