"""This package decides which samples a step gets, and brings them to the device."""
