"""This package finds a dataset's images and labels. It imports no torch."""
