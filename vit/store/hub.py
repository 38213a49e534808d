"""Models download from the Hugging Face Hub by name."""

import re
from contextlib import suppress
from pathlib import Path

from vit.errors import UserError, require

from .names import CONFIG, PICKLED_WEIGHTS, PREPROCESSOR, TOKENIZER, VOCABULARY, WEIGHTS


def download(name: str) -> Path:
    missing = f"There is no model at {name}"
    is_hub_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    # A mistyped path under a folder that exists should not be sent to the Hub.
    require(is_hub_name and not Path(name).parent.is_dir(), f"{missing}.")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        folder = Path(hf_hub_download(name, CONFIG)).parent
        for file in (PREPROCESSOR, TOKENIZER, VOCABULARY, WEIGHTS, PICKLED_WEIGHTS):
            if file != PICKLED_WEIGHTS or not (folder / WEIGHTS).exists():
                with suppress(EntryNotFoundError):
                    hf_hub_download(name, file, revision=folder.name)
        return folder
    except Exception as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(f"{missing}, and the Hugging Face Hub gave none: {reason}") from None
