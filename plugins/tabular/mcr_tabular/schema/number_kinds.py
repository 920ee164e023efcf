"""Weigh the evidence on a column of numbers: its values, the other columns and its name."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
CLOSELY = 0.9
ID_NAME = re.compile(r"(?i:(^|[\W_])id$|^id[\W_])|[a-z]I[dD]$")
NUMBERING_NAME = re.compile(
    r"(?i)(^|[\W_])(nr|number|mrn|record|key)\.?$|[\W_]no\.?$|nummer$|^(patient|subject)$"
)
CODE_NAME = re.compile(r"(?i)(^|[\W_])(zip|plz|fips|postal)([\W_]|$)|(?<!of.)code$")
DATE_NAME = re.compile(
    r"(?i:(^|(?<!to)[\W_])(date|datum|dob|fecha)([\W_]|$)|datum$)|[a-z](?<!To)Date"
)
SPREADSHEET_DAYS = (10_000, 60_000)  # since 1900: 1927 to 2064


@dataclass(frozen=True)
class Numbers:
    """A column of numbers, whose kind may depend on the other columns."""

    name: Any
    dtype: str
    values: np.ndarray  #: with NaN for gaps and suspected codes
    suspected: list[float]
    real: list[float]  #: values that the user has cleared of suspicion
    declared: str | None
    is_quantity: bool

    @cached_property
    def known(self) -> np.ndarray:
        return self.values[~np.isnan(self.values)]

    @cached_property
    def is_whole(self) -> bool:
        return bool((self.known % 1 == 0).all())

    @cached_property
    def n_digits(self) -> int:
        """0 unless they are whole, of one length and not rounded."""
        if not self.is_whole or self.known.max() >= 2.0**64 or whole.is_round(self.known):
            return 0
        return whole.n_digits(self.known)

    @property
    def is_long(self) -> bool:
        """Five digits are as likely a salary, unless the rows are in their order."""
        if self.n_digits == 5:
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
        """Whether its own values suggest names, and other columns could still show otherwise."""
        return self._evident is None and self.kind(Measurements([])) != Kind.MEASUREMENT

    def can_vouch_for(self, other: "Numbers") -> bool:
        """Between doubtful columns. Two lists of record numbers follow each other too."""
        if self.is_serial and other.is_serial:
            return self._step != other._step
        return whole.is_bell_shaped(self.known)

    def kind(self, others: Measurements) -> Kind:
        if self._evident:
            return self._evident
        if (strength := self._strength_to_be_measured) is not None:
            return Kind.MEASUREMENT if others.depend_on(self.values, strength) else Kind.IDENTIFIER
        if whole.is_short_list(self.known) or whole.is_scattered_list(self.known):
            return Kind.MEASUREMENT if others.follow_order_of(self.values) else Kind.CATEGORY
        return Kind.MEASUREMENT

    def model(self, kind: Kind) -> Column | str:
        if kind == Kind.CATEGORY:
            levels = pd.Series(self.known.astype(np.int64) if self.is_whole else self.known)
            has_gaps = len(self.known) < len(self.values)
            counts = levels.value_counts()
            if not self.declared and hardly_recur(counts, False, has_gaps):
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
    def _evident(self) -> Kind | None:
        """The kind, where no other column could change it."""
        name, known = str(self.name), self.known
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
    def _strength_to_be_measured(self) -> float | None:
        """For what looks like an identifier, how closely another column must follow it to show
        that it is none, from 0 to 1. None if it does not look like one.
        """
        known = self.known
        is_named = bool(NUMBERING_NAME.search(str(self.name)))
        if self.is_serial or (self.n_digits == 4 and self._is_numbering):
            # An axis, such as a wavelength, predicts other columns. To have its own gaps filled
            # it must be nearly fixed by one: record numbers too can follow a slow drift.
            return CLOSELY if is_named or len(known) < len(self.values) else 0.0
        if whole.is_bell_shaped(known):
            return 0.0 if self.n_digits >= 8 else None
        recurs = 2 * len(np.unique(known)) <= len(known)
        if self.n_digits >= (4 if is_named else 7 if recurs else 8):
            return CLOSELY
        return 0.0 if self.is_long and whole.is_flat(known) else None

    @cached_property
    def _is_numbering(self) -> bool:
        return whole.is_numbering(self.known) and not whole.is_year(self.known)

    @cached_property
    def _step(self) -> float:
        return float(np.median(np.diff(np.unique(self.known))))
