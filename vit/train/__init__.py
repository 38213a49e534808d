"""This package is the one training loop, with the `Task` that it trains."""
