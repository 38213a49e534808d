"""This package imports and exports weights, with a module for each format."""
