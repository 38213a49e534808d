"""These are the names of the files in a model folder."""

CONFIG, WEIGHTS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"
PICKLED_WEIGHTS = "pytorch_model.bin"
TOKENIZER, VOCABULARY = "tokenizer.model", "tokenizer.json"  # SentencePiece's, and Hugging Face's
