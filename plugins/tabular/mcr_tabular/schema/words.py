"""Evidence that a column's text is dates, identifiers, people's names or free text."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

MONTH = (
    "(jan(uary?)?|feb(ruary?)?|mar(ch)?|apr(il)?|may|ju[nl][eyi]?|aug(ust)?"
    "|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
DATE_OR_TIME = re.compile(
    rf"(?i)(?<!\d)\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?:\d\d|^(19|20)\d\d[-/](0\d|1[012])$"
    rf"|\d\W?{MONTH}\W*\d|\b{MONTH}\W+\d"
)
#: An email address, a hash, an account's number or a telephone's; but not "10 000-19 999".
CONTACT = re.compile(
    r"\S@\S+\.\w|[0-9a-fA-F]{8}-?[0-9a-fA-F]{4}|^\D*\d{7,}\D*$"
    r"|\d{2,4}\)?[- ]\d{2,4}[- ](?!000|999)\d{3,4}$"
)
SERIAL = re.compile(r"([^\W\d]+[-_ ]?)\d{3,}")
NAME_PART = re.compile(r"[^\W\d_]+(['\N{RIGHT SINGLE QUOTATION MARK}.-][^\W\d_]*)*")
#: For a name of one word, which no spelling tells from a town's.
PERSONS_HEADER = re.compile(
    r"(?i)(first|last|sur|fore|full|given|family|middle|nick|user|vor|nach|patient|customer)?"
    r"[\W_]?(names?|nom|nombre|naam|navn)|pr[eé]nom|apellidos?"
)
#: The distinct share of values under which each comes five times on average.
REPEATED = 0.2


@dataclass(frozen=True)
class Words:
    name: str  #: of the column
    counts: pd.Series  #: of each distinct value

    @cached_property
    def texts(self) -> list[str]:
        return [str(value).strip() for value in self.counts.index[:1000]]

    @property
    def distinct_share(self) -> float:
        return len(self.counts) / self.counts.sum()

    @property
    def are_dates(self) -> bool:
        return self._share(DATE_OR_TIME.search) > 0.8

    @property
    def are_identifiers(self) -> bool:
        """Such as 01234, P0042 or an email address. They may repeat, as over a patient's visits."""
        if self.distinct_share > REPEATED and self._share(re.compile(r"0\d{2,}").fullmatch):
            return True
        prefixes = {match and match[1] for match in map(SERIAL.fullmatch, self.texts)}
        is_serial = len(prefixes) == 1 and None not in prefixes
        return is_serial and len(self.counts) > 20 and self.distinct_share > REPEATED / 2

    @property
    def are_personal(self) -> bool:
        """People's names and addresses, however often each comes. Fewer are a category's labels."""
        if len(self.counts) > 5 and PERSONS_HEADER.fullmatch(self.name.strip()):
            return True
        if len(self.counts) < (4 if self.distinct_share > REPEATED else 8):
            return False
        if self._share(CONTACT.search) > 0.8:
            return True
        # Labels such as "Kent County" and "Essex County" share a word. A title, as in "Dr. Lee",
        # ends in a full stop.
        shared = Counter(word for text in self.texts for word in set(text.split()))
        most = max((count for word, count in shared.items() if word[-1] != "."), default=0)
        return self._share(_is_full_name) > 0.9 and most <= max(0.4 * len(self.texts), 2)

    @property
    def are_free_text(self) -> bool:
        """Long sentences that seldom recur, or phrases of which most are written once."""
        n_words = np.median([len(text.split()) for text in self.texts])
        written_once = (self.counts == 1).sum()
        is_prose = n_words > 8 and self.distinct_share > REPEATED / 2
        return bool(is_prose or (n_words >= 3 and written_once > max(len(self.counts) / 2, 10)))

    def _share(self, test: Callable[[str], object]) -> float:
        return float(np.mean([bool(test(text)) for text in self.texts]))


def _is_full_name(text: str) -> bool:
    """Two to four words, of which the first and the last have a capital: "Ana de la Cruz"."""
    words = text.replace(",", " ").split()
    if not 2 <= len(words) <= 4 or not all(map(NAME_PART.fullmatch, words)):
        return False
    return not (words[0][0].islower() or words[-1][0].islower())
