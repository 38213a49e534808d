"""The Transformer itself: attention, blocks and positions. It knows no modality."""
