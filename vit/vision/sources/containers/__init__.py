"""This package reads and writes files that hold many images."""
