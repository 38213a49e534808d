"""Vision Transformers, and the images that go into them."""
