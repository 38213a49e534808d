"""This package reads parallel text, and caches it as token ids."""
