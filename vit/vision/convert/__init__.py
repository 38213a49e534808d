"""Weights in and out: one module for each other library's format."""
