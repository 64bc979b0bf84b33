"""Why a column that the user did not name is no feature: by its name, or by all of its values."""

from __future__ import annotations

import re

import numpy as np

from kmeans_spark.features.survey import MOST_CATEGORIES, Numbers, Survey, Vocabulary

CONSTANT, ROW_NUMBERS = "constant", "an identifier (serial numbers)"
MOSTLY_EMPTY = "mostly empty"
BY_NAME = "an identifier (by its name)"

FEW_CATEGORIES = 20  # a column with no more distinct texts than this is never taken for names
FEW_ANSWERS = 5  # a column "name" with no more values than this names kinds, not people
PROSE_WORDS = 5  # texts of this many words on average are sentences, not categories
SHORTEST_RUN = 10  # fewer consecutive integers than this may well be measurements
FEWEST_NEIGHBORS = 25  # that differ by one; chance gives so many without a repeat once in 25,000
# A value is rare in no more rows than this, or than this share. Rare values describe no cluster.
RARE_ROWS, RARE_SHARE = 5, 0.01
MANY_CATEGORIES, NEARLY_ALL = 100, 0.9  # of more values, this share being rare is enough
EMAIL_SHARE = 0.1  # of a column's values
LARGEST_COUNT = 50  # a column "order_num" of no larger numbers counts orders
UNIX_TIMES = 3e8, 2.5e9  # seconds, from 1979 to 2049

_IDENTIFIER = re.compile(
    r"(?i:(^|[^a-z])(id|uuid|guid)$|^(id|uuid)[^a-z]|^(index|key|row|#|no\.?)$|^unnamed: \d+$"
    r"|^__index_level_|(^|[^a-z])(account|customer|client|member|order|invoice|serial|phone|row)"
    r"[^a-z]?(no\.?|nr|number|key)$|^(user|customer|row)id$|(^|[^a-z])(ssn|iban)$)|[a-z](Id|ID)$"
)
# These match a name's words in lower case, and count only where the values agree.
_PERSON = "cust(omer)?|client|user|member|patient|employee|person|passenger|student|respondent"
_NUMBERED = re.compile(
    rf"\b({_PERSON}|acc(oun)?t|card|order|invoice|sample|subject|participant|case|record|policy"
    r"|passport|licen[cs]e|security|routing|tax|ticket) ?(no|nr|nbr|num|number|key|id)$"
)
_CONTACT_NAME = re.compile(
    r"\b(e ?mail|(tele|cell)?phone|tel|mobile|cell|fax|address|street|passport|card|login"
    r"|contact)\b|^acc(oun)?t$"
)
_PERSON_NAME = re.compile(
    rf"^({_PERSON}|name)$|\b({_PERSON}|full|first|last|middle|given|family|sur|nick|billing"
    r"|shipping|contact|holder|buyer|owner) ?name$"
)
CODE_NAME = re.compile(
    r"(?i)(^|[^a-z])(zip|(zip|post)?code|type|category|class|region|channel|zone|status)$"
)
_EMAIL = re.compile(r"[^@\s]@[\w-]+\.\w")
_ACCOUNT = re.compile(
    r"(?!\d+ ?- ?\d+$)\+?(\(?\d\)?[-. ]{0,2}){9,19}(x\d+)?"  # a phone, card or tax number; no range
    r"|[A-Z]{2}\d\d( ?[A-Z\d]){11,30}"  # an IBAN
    r"|(\d{1,3}\.){3}\d{1,3}"  # an IP address
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}(:\d\d(:\d\d([.,]\d+)?)?|\.\d\d\.\d\d) ?(?i:[ap]m)?(Z| ?[-+]\d\d:?(\d\d)?| UTC)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}}|\d{{4}}年\d\d?月\d\d?日"
)
DAY_AND_TIME = rf"({_DAY})([ T]{_TIME})?"
_DATE = re.compile(rf"{DAY_AND_TIME}|{_TIME}|\d{{4}}-[01]\d|\d\d\.\d\d\.\d\d( {_TIME})?")


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name))


def is_code(name: str, survey: Survey) -> bool:
    """Only a name can tell a code from a count or a rating."""
    return bool(CODE_NAME.search(name)) and not survey.numbers(name).fractional


def by_values(name: str, survey: Survey, drops_mostly_empty: bool) -> str | None:
    """For a plain column of numbers or categories."""
    if name in survey.plain:
        numbers = survey.numbers(name)
        reason, gaps = _of_numbers(name, numbers, survey.rows), survey.rows - numbers.present
    elif reason := _of_categories(name, survey.vocabularies[name], survey.rows):
        return reason
    else:
        counts = survey.counts(name)  # "yes" or nothing is a flag, and has no gaps
        gaps = counts.get("", 0) if len(counts) > 2 else 0
    return reason or (MOSTLY_EMPTY if drops_mostly_empty and gaps > survey.rows / 2 else None)


def _of_numbers(name: str, numbers: Numbers, rows: int) -> str | None:
    least, greatest = numbers.least, numbers.greatest
    if not numbers.present:
        return "empty"
    if least == greatest:
        return CONSTANT
    if numbers.fractional:
        return None
    words = _words(name)
    if _NUMBERED.search(words) and greatest > LARGEST_COUNT:
        return BY_NAME
    if _CONTACT_NAME.search(words) and numbers.long > numbers.present / 2:
        return BY_NAME
    is_time = any(UNIX_TIMES[0] <= greatest / unit <= UNIX_TIMES[1] for unit in (1e6, 1e9))
    if numbers.very_long > numbers.present / 2 and not is_time:
        return "an identifier (very long whole numbers)"
    # A measurement so dense that many values differ by one would also have equal values.
    steps = np.diff(numbers.smallest) if numbers.smallest is not None else np.zeros(1)
    is_run = greatest - least + 1 == numbers.present == rows >= SHORTEST_RUN
    is_dense = is_run or np.count_nonzero(steps == 1) >= FEWEST_NEIGHBORS
    return (
        ROW_NUMBERS
        if is_dense and steps.all() and greatest - least + 1 >= numbers.present
        else None
    )


def _of_categories(name: str, vocabulary: Vocabulary | None, rows: int) -> str | None:
    if vocabulary is None:
        return f"an identifier (over {MOST_CATEGORIES:,} distinct values)"
    counts = {value: count for value, count in vocabulary.counted().items() if value}
    if not counts:
        return "empty"
    if len(vocabulary.values) == 1:
        return CONSTANT
    some = sorted(counts)[:: max(len(counts) // 200, 1)]
    if sum(bool(_DATE.fullmatch(value)) for value in some) > len(some) / 2:
        return "a date or time"
    emails, accounts = (
        sum(map(bool, map(find, some))) for find in (_EMAIL.search, _ACCOUNT.fullmatch)
    )
    if emails > EMAIL_SHARE * len(some) or accounts > len(some) / 2:
        return "an identifier (contact details or account numbers)"
    words = _words(name)
    if len(counts) > FEW_ANSWERS and _PERSON_NAME.search(words):
        return BY_NAME
    if len(counts) == rows >= 5:
        return "an identifier (distinct values)"
    if len(counts) <= FEW_CATEGORIES:
        return None
    if _CONTACT_NAME.search(words) or _NUMBERED.search(words):
        return BY_NAME
    if sum(len(value.split()) for value in some) >= PROSE_WORDS * len(some):
        return "free text"
    # The commonest value may be a stand-in, such as "guest".
    others = np.sort(list(counts.values()))[:-1]
    rare = others <= max(RARE_ROWS, RARE_SHARE * others.sum())
    by_rows = others[rare].sum() > others.sum() / 2
    by_value = len(counts) > MANY_CATEGORIES and rare.mean() >= NEARLY_ALL
    return "text whose values are mostly rare" if by_rows or by_value else None


def _words(name: str) -> str:
    """HomePhone and home_phone are both "home phone"."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
