"""The recipes: YAML files that ship with the package."""
