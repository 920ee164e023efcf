"""Weigh the evidence on a column of numbers: its values, the other columns and its name."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mcr_tabular.schema import codes, whole_numbers as whole
from mcr_tabular.schema.columns import Column, NumberColumn
from mcr_tabular.schema.declared import Kind
from mcr_tabular.schema.levels import MAX_LEVELS, category_model, hardly_recur
from mcr_tabular.schema.limits import within_natural_limits
from mcr_tabular.schema.reasons import DATE, IDENTIFIER
from mcr_tabular.schema.relations import Measurements

#: A correlation that a mere drift, or the order of issue, hardly gives to record numbers.
STRONG_CORRELATION = 0.9
ID_NAME = re.compile(r"(?i:(^|[\W_])id$|^id[\W_])|[a-z]I[dD]$")
NUMBERING_NAME = re.compile(
    r"(?i)(^|[\W_])(nr|number|mrn|record|key)\.?$|[\W_]no\.?$|nummer$|^(patient|subject)$"
)
CODE_NAME = re.compile(r"(?i)(^|[\W_])(zip|plz|fips|postal)([\W_]|$)|(?<!of.)code$")
DATE_NAME = re.compile(
    r"(?i:(^|(?<!to)[\W_])(date|datum|dob|fecha)([\W_]|$)|datum$)|[a-z](?<!To)Date"
)
#: The years 1927 to 2064, as a spreadsheet counts them: in days since 1900.
SPREADSHEET_DAYS = (10_000, 60_000)


@dataclass(frozen=True)
class Numbers:
    """A column of numbers, whose kind may depend on the other columns."""

    name: Hashable
    dtype: str
    values: np.ndarray  #: with NaN for gaps and suspected codes
    suspected: list[float]
    real: list[float]  #: values that the user has cleared of suspicion
    declared: str | None  #: the kind that the user has given it
    is_quantity: bool  #: whether the user computes with it, as in a formula

    @cached_property
    def known(self) -> np.ndarray:
        return self.values[~np.isnan(self.values)]

    @cached_property
    def is_whole(self) -> bool:
        return bool((self.known % 1 == 0).all())

    @cached_property
    def n_digits(self) -> int:
        """The length that the numbers share. It is 0 unless they are whole and not rounded."""
        if not self.is_whole or self.known.max() >= 2.0**64 or whole.is_round(self.known):
            return 0
        return whole.n_digits(self.known)

    @property
    def is_long(self) -> bool:
        """Whether they are as long as identifiers. Five digits count only if they are sorted."""
        if self.n_digits == 5:  # They are as likely a salary.
            return bool((np.diff(self.known) > 0).all())
        return self.n_digits > 5

    @cached_property
    def is_serial(self) -> bool:
        return whole.is_serial(self.known) and not whole.is_year(self.known)

    @cached_property
    def is_listed(self) -> bool:
        """Whether the values come from a list, so that a fill should be one of them."""
        if self.declared or not self.is_whole:
            return False
        if whole.is_clock_time(self.known) or whole.is_scattered_list(self.known):
            return True
        return whole.is_closed(self.known) and len(np.unique(self.known)) <= MAX_LEVELS

    @cached_property
    def is_doubtful(self) -> bool:
        """Whether it looks like labels, though other columns could still show it to be none."""
        return self._evident_kind is None and self.kind_alone != Kind.MEASUREMENT

    def is_evidence_for(self, other: "Numbers") -> bool:
        """Whether a relation to this doubtful column would show that the other is a measurement."""
        if self.is_serial and other.is_serial:  # Two lists of record numbers are related too.
            return self._step != other._step
        return whole.is_bell_shaped(self.known)

    @property
    def kind_alone(self) -> Kind:
        """The kind, judged without the other columns."""
        return self.kind(Measurements([]))

    def kind(self, others: Measurements) -> Kind:
        """The kind, in the light of the table's measurements."""
        if self._evident_kind:
            return self._evident_kind
        strength = self._required_dependence
        if strength is not None:
            return Kind.MEASUREMENT if others.depend_on(self.values, strength) else Kind.IDENTIFIER
        if whole.is_short_list(self.known) or whole.is_scattered_list(self.known):
            return Kind.MEASUREMENT if others.follow_order_of(self.values) else Kind.CATEGORY
        return Kind.MEASUREMENT

    def model(self, kind: Kind) -> Column | str:
        """The column's model as that kind, or the reason why it has none."""
        if kind == Kind.CATEGORY:
            levels = pd.Series(self.known.astype(np.int64) if self.is_whole else self.known)
            has_gaps = len(self.known) < len(self.values)
            counts = levels.value_counts()
            if not self.declared and hardly_recur(counts, is_categorical=False, has_gaps=has_gaps):
                return IDENTIFIER
            return category_model(self.name, self.dtype, counts, self.suspected)
        if kind != Kind.MEASUREMENT:
            return DATE if kind == Kind.DATE else IDENTIFIER
        column = NumberColumn(
            self.name,
            # pandas cannot rebuild Arrow's decimal types from their names.
            "double[pyarrow]" if self.dtype.startswith("decimal") else self.dtype,
            self.is_whole,
            suspected=self.suspected,
            fences=codes.fences(self.known),
            real=self.real,
            choices=np.unique(self.known).tolist() if self.is_listed else [],
        )
        return within_natural_limits(column, self.known)

    @cached_property
    def _evident_kind(self) -> Kind | None:
        """The kind, where no other column could change it."""
        name = str(self.name)
        known = self.known
        if self.declared:
            return Kind(self.declared)
        first_day, last_day = SPREADSHEET_DAYS
        if DATE_NAME.search(name) and first_day <= known.min() <= known.max() <= last_day:
            return Kind.DATE
        if not self.is_whole:
            return Kind.MEASUREMENT
        if ID_NAME.search(name):
            return Kind.IDENTIFIER
        if self.is_quantity:
            return Kind.MEASUREMENT
        if known.max() >= 10**5 and known.max() < 2.0**53 and whole.is_date(known):
            return Kind.DATE
        if self.n_digits >= 9 and whole.starts_with_date(known):
            return Kind.IDENTIFIER
        if self.n_digits >= 5 and (self.is_serial or whole.is_numbering(known)):
            return Kind.IDENTIFIER
        if NUMBERING_NAME.search(name) and self._is_numbering and not self.is_serial:
            return Kind.IDENTIFIER
        return Kind.CATEGORY if CODE_NAME.search(name) else None

    @cached_property
    def _required_dependence(self) -> float | None:
        """How closely another column must follow this one to show that it is no identifier.

        That is a correlation, from 0 to 1. It is None if the column does not look like one.
        """
        known = self.known
        is_named = bool(NUMBERING_NAME.search(str(self.name)))
        if self.is_serial or (self.n_digits == 4 and self._is_numbering):
            # An axis, such as a wavelength, predicts other columns. To have its own gaps filled
            # it must be nearly fixed by one: record numbers too can follow a slow drift.
            return STRONG_CORRELATION if is_named or len(known) < len(self.values) else 0.0
        if whole.is_bell_shaped(known):
            return 0.0 if self.n_digits >= 8 else None
        recurs = 2 * len(np.unique(known)) <= len(known)
        if is_named:
            min_digits = 4
        elif recurs:
            min_digits = 7
        else:
            min_digits = 8
        if self.n_digits >= min_digits:
            return STRONG_CORRELATION
        return 0.0 if self.is_long and whole.is_flat(known) else None

    @cached_property
    def _is_numbering(self) -> bool:
        return whole.is_numbering(self.known) and not whole.is_year(self.known)

    @cached_property
    def _step(self) -> float:
        return float(np.median(np.diff(np.unique(self.known))))
