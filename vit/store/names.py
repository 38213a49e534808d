"""These are the names of the files in a model folder."""

import json
from pathlib import Path

CONFIG, WEIGHTS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"
CHECKPOINTS = f"step-{8 * '[0-9]'}.safetensors"
SHARD_INDEX = ".index.json"
PICKLED_WEIGHTS = "pytorch_model.bin"
TOKENIZER, VOCABULARY = "tokenizer.model", "tokenizer.json"  # SentencePiece's, and Hugging Face's


def weight_files(folder: Path) -> list[Path]:
    """List the files that hold a model's weights: one, or the shards that an index names."""
    for name in (WEIGHTS, PICKLED_WEIGHTS):
        if (folder / name).is_file():
            return [folder / name]
        if (index := folder / (name + SHARD_INDEX)).is_file():
            shards = json.loads(index.read_bytes())["weight_map"].values()
            return sorted({folder / Path(shard).name for shard in shards})
    return []
