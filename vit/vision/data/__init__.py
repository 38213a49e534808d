"""This package turns images into batches: crops, augmentation and statistics."""
