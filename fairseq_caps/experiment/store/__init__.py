"""What is on disk: recipe files, and the run folder with its data, checkpoints and logs."""
