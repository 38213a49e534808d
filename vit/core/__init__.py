"""This package is the Transformer itself: attention, blocks and positions."""
