"""This package has the Python call behind each command."""
