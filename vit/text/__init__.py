"""The translator: its text, vocabulary, model, search and training task."""
