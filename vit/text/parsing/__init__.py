"""A constituency parser is the translator, from sentences to their linearised trees."""
