"""This package has the causal and masked language models."""
