"""This package records a run: its metrics, pictures, trackers and report."""
