"""These are the choices of device and precision. This module imports no torch."""

from typing import Literal

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Device = Literal["auto", "cpu", "cuda"]
InferencePrecision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
