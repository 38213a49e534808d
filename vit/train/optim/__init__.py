"""This package has the optimisers, the learning-rate schedule and the EMA."""
