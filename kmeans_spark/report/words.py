"""Numbers and users' text as they are shown to a reader."""

import math
import re
from collections.abc import Sequence

from rich.cells import cell_len

LONGEST = 60  # characters of a name or a value; enough to tell apart two survey questions
MOST_NAMED = 6  # columns in one sentence


def short(text: str, limit: int = LONGEST) -> str:
    """On one line, and cut in the middle to fit. A Chinese character counts as two."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+", " ", text) or "(empty)"
    if cell_len(text) <= limit:
        return text
    kept = (limit - 1) * len(text) // cell_len(text)
    return f"{text[: kept - kept // 3]}…{text[len(text) - kept // 3 :]}"


def number(value: float, spread: float = 0, digits: int = 3) -> str:
    """With at least so many digits, and enough to show a difference of a thirtieth of `spread`."""
    if not math.isfinite(value):
        return "–"
    if abs(value) <= 1e-9 * spread:
        return "0"
    if not 1e-5 <= abs(value) < 1e13:
        return f"{value:.{digits}g}"
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    if spread:
        decimals = max(decimals, 1 - math.floor(math.log10(spread / 3)))
    text = f"{value:{',' if abs(value) >= 10_000 else ''}.{min(max(decimals, 0), 12)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def percent(share: float) -> str:
    """Never rounded to none or to all."""
    if not math.isfinite(share):
        return "–"
    if 1e-12 < share < 0.001:
        return "<0.1%"
    if 0.995 <= share < 1 - 1e-12:
        return ">99%"
    return f"{share:.1%}" if 0.001 <= share < 0.0995 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def quoted(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(f'"{short(name)}"' for name in names[:MOST_NAMED]) + more
