"""This package decodes image files into pixels. It imports no torch."""
