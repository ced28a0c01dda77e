"""dcgm-exporter's fields, under each name and unit that a release has given them. Pure."""

import math
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

_PERCENT, _MIB = 0.01, 1024.0**2
_ROUNDING = 1.05  # a profiling ratio can be a little over 1
# Early exporters print DCGM's marks for "no value" as values. Those of 64 bits are beyond every field's limit.
_BLANK_32 = 2147483632
# In exporters 4.8.3 and 4.8.4 a custom file can put the percentage under this name of the ratio.
AMBIGUOUS = "DCGM_FI_DEV_GPU_UTIL_RATIO"


class Spelling(NamedTuple):
    name: str
    scale: float  # to a ratio, bytes, watts or joules


def _spellings(old: str, scale: float, new: str, *oldest: str) -> tuple[Spelling, ...]:
    """Up to exporter 4.8, from 4.9, and in the file for compatibility with 1.x."""
    return (
        Spelling(f"DCGM_FI_{old}", scale),
        Spelling(f"DCGM_FI_{new}", 1.0),
        *(Spelling(f"dcgm_{each}", scale) for each in oldest),
    )


class Field(Enum):
    """Each with its spellings, and the most that a real value can be."""

    UTILIZATION = _spellings("DEV_GPU_UTIL", _PERCENT, "DEV_GPU_UTIL_RATIO", "gpu_utilization"), 1
    ENGINE = _spellings("PROF_GR_ENGINE_ACTIVE", 1, "PROF_GR_ENGINE_UTIL_RATIO", "fi_prof_gr_engine_active"), 1
    TENSOR = _spellings("PROF_PIPE_TENSOR_ACTIVE", 1, "PROF_TENSOR_UTIL_RATIO", "fi_prof_pipe_tensor_active"), 1
    SM = _spellings("PROF_SM_ACTIVE", 1, "PROF_SM_UTIL_RATIO", "fi_prof_sm_active"), 1
    ENCODER = _spellings("DEV_ENC_UTIL", _PERCENT, "DEV_ENC_UTIL_RATIO", "enc_utilization"), 1
    DECODER = _spellings("DEV_DEC_UTIL", _PERCENT, "DEV_DEC_UTIL_RATIO", "dec_utilization"), 1
    MEMORY_USED = _spellings("DEV_FB_USED", _MIB, "DEV_FB_USED_BYTES", "fb_used"), 1e13
    MEMORY_FREE = _spellings("DEV_FB_FREE", _MIB, "DEV_FB_FREE_BYTES", "fb_free"), 1e13
    MEMORY_RESERVED = _spellings("DEV_FB_RESERVED", _MIB, "DEV_FB_RESERVED_BYTES"), 1e13
    MEMORY_TOTAL = _spellings("DEV_FB_TOTAL", _MIB, "DEV_FB_CAPACITY_BYTES"), 1e13
    POWER = _spellings("DEV_POWER_USAGE", 1, "DEV_BOARD_POWER_WATTS", "power_usage"), 1e4
    ENERGY = (
        _spellings("DEV_TOTAL_ENERGY_CONSUMPTION", 0.001, "DEV_GPU_ENERGY_JOULES_TOTAL", "total_energy_consumption"),
        1e13,
    )

    def __init__(self, spellings: tuple[Spelling, ...], most: float) -> None:
        self.spellings, self.most = spellings, most

    @property
    def limit(self) -> float:
        """A value in our units that is over this is none."""
        return self.most * _ROUNDING

    def read(self, stored: float, scale: float) -> float | None:
        """In our units. None for what is no reading."""
        is_real = math.isfinite(stored) and 0 <= stored * scale <= self.limit and not 0 <= stored - _BLANK_32 <= 3
        return min(stored * scale, self.most) if is_real else None


BUSY_FIELDS = (Field.UTILIZATION, Field.ENGINE)  # the better first
VIDEO_FIELDS = (Field.ENCODER, Field.DECODER)
# A device that has any of these is there. A MIG instance's UTILIZATION is absent, or always 0.
SIGNS_OF_A_DEVICE = (Field.UTILIZATION, Field.ENGINE, Field.MEMORY_USED, Field.POWER, Field.MEMORY_FREE)


def scale_of(spelling: Spelling, of_one_target: Iterable[float]) -> float:
    """Given values that one exporter gave under this name."""
    is_percent = spelling.name == AMBIGUOUS and any(_ROUNDING < each <= 100 for each in of_one_target)
    return _PERCENT if is_percent else spelling.scale
