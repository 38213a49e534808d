"""Models download from the Hugging Face Hub by name."""

from pathlib import Path

from vit.errors import UserError, require

from .names import (
    CONFIG,
    PICKLED_WEIGHTS,
    PREPROCESSOR,
    SHARD_INDEX,
    TOKENIZER,
    VOCABULARY,
    WEIGHTS,
    weight_files,
)
from .origins import is_hub_name


def download(name: str) -> Path:
    missing = f"There is no model at {name}"
    require(is_hub_name(name), f"{missing}.")
    from huggingface_hub import errors, hf_hub_download

    uncached: list[str] = []

    def fetch(file: str) -> None:
        try:
            hf_hub_download(name, file, revision=folder.name)
        except errors.LocalEntryNotFoundError:
            uncached.append(file)
        except errors.EntryNotFoundError:
            pass

    try:
        folder = Path(hf_hub_download(name, CONFIG)).parent
        for file in (PREPROCESSOR, TOKENIZER, VOCABULARY):
            fetch(file)
        for file in (
            base + end for base in (WEIGHTS, PICKLED_WEIGHTS) for end in ("", SHARD_INDEX)
        ):
            if not weight_files(folder):
                fetch(file)
        for shard in weight_files(folder):
            if not shard.is_file():
                fetch(shard.name)
    except errors.GatedRepoError:
        raise UserError(
            f"{name} is gated. Accept its terms on the Hugging Face Hub, and run `hf auth login`."
        ) from None
    except errors.RepositoryNotFoundError:
        raise UserError(
            f"{missing}, here or on the Hugging Face Hub. For a private one, run `hf auth login`."
        ) from None
    except Exception as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(f"{missing}, and the Hugging Face Hub gave none: {reason}") from None
    has_weights = (weights := weight_files(folder)) and all(map(Path.is_file, weights))
    require(
        has_weights or not uncached,
        f"The Hub cannot be reached, and the cache has only a part of {name}: it lacks the "
        "weights. Load it once while online.",
    )
    return folder
