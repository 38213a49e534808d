"""This module knows what a language's code implies."""

import re

# The two-letter code, then other codes and names that files use.
ALIASES = [
    "ar ara arabic",
    "cs ces cze czech",
    "da dan danish dansk",
    "de deu ger german deutsch",
    "en eng english englisch 英文 英语",
    "es spa spanish español",
    "fi fin finnish suomi",
    "fr fra fre french français",
    "hi hin hindi",
    "it ita italian italiano",
    "ja jpn jp japanese 日本語",
    "ko kor korean 한국어",
    "nl nld dut dutch",
    "pl pol polish",
    "pt por portuguese português",
    "ro ron rum romanian",
    "ru rus russian русский",
    "sv swe swedish svenska",
    "tr tur turkish",
    "uk ukr ukrainian",
    "vi vie vietnamese",
    "zh zho chi cmn yue cn chinese mandarin 中文 汉语",
]
CODES = {alias: line[:2] for line in ALIASES for alias in line.split()}
UNSPACED = {"zh", "ja"}  # no space follows a sentence


def language_of(name: str) -> str:
    """Return `zh` for zh-CN, zho_Hans or Chinese."""
    stem = re.split(r"[-_ ]", name.strip().casefold())[0]
    return CODES.get(stem, stem)
