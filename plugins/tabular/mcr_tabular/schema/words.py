"""Evidence that a column's text is dates, identifiers, people's names or free text."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mcr_tabular.schema.given_names import GIVEN_NAMES

MONTH = (
    "(jan(uary?)?|feb(ruary?)?|mar(ch)?|apr(il)?|may|ju[nl][eyi]?|aug(ust)?"
    "|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
DATE_OR_TIME = re.compile(
    rf"(?i)(?<!\d)\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|(?<!\d)\d\d?:[0-5]\d(?!\d)|^(19|20)\d\d[-/](0\d|1[012])$"
    rf"|\d\W?{MONTH}\W*\d|\b{MONTH}\W+\d"
)
EMAIL_OR_HASH = re.compile(r"\S@\S+\.\w|[0-9a-fA-F]{8}-?[0-9a-fA-F]{4}")
#: The number of an account, a passport or a telephone, such as QQ038544C or (030) 555-1234.
ACCOUNT = re.compile(r"\+?\(?[A-Za-z]{0,4}[-_ ]?(\d[-./() ]{0,2}){6,}[A-Za-z]?")
RANGE = re.compile(r"(\d+(?:\.\d+)?)-(\d+(?:\.\d+)?)|\d+\.\d+")
SERIAL = re.compile(r"([^\W\d]+[-_ ]?)\d{3,}")
NAME_PART = re.compile(r"[^\W\d_]+(['\N{RIGHT SINGLE QUOTATION MARK}.-][^\W\d_]*)*")
#: For names that no spelling tells from a town's.
PERSONS_HEADER = re.compile(
    r"(?i)^(names?|nom|nombre|naam|navn|姓名|氏名)$|pr[eé]nom|apellido|(last|first|sur|fore|full|given"
    r"|famil\w+|middle|nick|user|vor|nach|patient|customer|client|employee|student)[\W_]?name"
    r"|^(patient|doctor|physician|employee|customer|client|student|person|interviewer)$"
)
#: The distinct share of values under which each comes five times on average.
REPEATED = 0.2


@dataclass(frozen=True)
class Words:
    """A column of text, and what its values look like."""

    name: str  #: of the column
    counts: pd.Series  #: of each distinct value

    @cached_property
    def texts(self) -> list[str]:
        """Enough of the distinct values to judge them by."""
        return [str(value).strip() for value in self.counts.index[:1000]]

    @property
    def distinct_share(self) -> float:
        return len(self.counts) / self.counts.sum()

    @property
    def are_dates(self) -> bool:
        return self._share(DATE_OR_TIME.search) > 0.8

    @property
    def are_identifiers(self) -> bool:
        """Whether they are labels such as 01234 or P0042. They may repeat, as over visits."""
        if self.distinct_share > REPEATED and self._share(re.compile(r"0\d{2,}").fullmatch):
            return True
        prefixes = {match and match[1] for match in map(SERIAL.fullmatch, self.texts)}
        is_serial = len(prefixes) == 1 and None not in prefixes
        return is_serial and len(self.counts) > 20 and self.distinct_share > REPEATED / 2

    @property
    def are_personal(self) -> bool:
        """Whether they are people's names, addresses or numbers, however often each comes."""
        n_values = len(self.counts)
        if n_values > 5 and PERSONS_HEADER.search(self.name.strip()):
            return True
        if n_values > 5 and self._share(_is_contact) > 0.8:
            return True
        return self._have_given_names or self._are_scarce_full_names

    @property
    def _have_given_names(self) -> bool:
        n_named = sum(_has_given_name(text) for text in self.texts)
        return n_named >= max(3, len(self.texts) / 4)

    @property
    def _are_scarce_full_names(self) -> bool:
        """Whether they are full names with few rows each. A label like "Truck Driver" has more."""
        rows_each = 1 / self.distinct_share
        if len(self.counts) < 8 or rows_each > min(max(len(self.counts), 10), 25):
            return False
        # Labels such as "Kent County" and "Essex County" share a word.
        shared = Counter(word for text in self.texts for word in set(text.split()))
        return self._share(_is_full_name) > 0.9 and max(shared.values()) <= 0.4 * len(self.texts)

    @property
    def are_free_text(self) -> bool:
        """Whether they are long sentences that seldom recur, or phrases mostly written once."""
        n_words = np.median([len(text.split()) for text in self.texts])
        written_once = (self.counts == 1).sum()
        is_prose = n_words > 8 and self.distinct_share > REPEATED / 2
        return bool(is_prose or (n_words >= 3 and written_once > max(len(self.counts) / 2, 10)))

    def _share(self, test: Callable[[str], object]) -> float:
        return float(np.mean([bool(test(text)) for text in self.texts]))


def _has_given_name(text: str) -> bool:
    return not GIVEN_NAMES.isdisjoint(re.split(r"[\W_]+", text.casefold()))


def _is_contact(text: str) -> bool:
    """Whether it is an email address, a hash or an account's number. 1000-1999 is a range."""
    if EMAIL_OR_HASH.search(text):
        return True
    ends = RANGE.fullmatch(text.replace(" ", ""))
    is_amount = ends and (ends[1] is None or float(ends[1]) < float(ends[2]))
    return bool(ACCOUNT.fullmatch(text)) and not is_amount


def _is_full_name(text: str) -> bool:
    """Two to four words, of which the first and the last have a capital: "Ana de la Cruz"."""
    words = text.replace(",", " ").split()
    if not 2 <= len(words) <= 4 or not all(map(NAME_PART.fullmatch, words)):
        return False
    return not (words[0][0].islower() or words[-1][0].islower())
