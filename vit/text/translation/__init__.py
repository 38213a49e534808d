"""This package is the translator: its model, search and training task."""
