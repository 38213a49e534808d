"""These modules draw what image models do."""
