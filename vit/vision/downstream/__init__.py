"""This package puts an encoder to use: probes, fine-tuning and prediction."""
