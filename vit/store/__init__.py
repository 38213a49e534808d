"""This package reads and writes models, checkpoints and run folders."""
