"""How Stata, SPSS and SAS count time, and which names they allow."""

import datetime as dt
import re
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

DAY = 86_400


@dataclass(frozen=True)
class Package:
    name: str
    epoch: dt.date
    # Patterns of display formats, each with the seconds in a unit of the stored number.
    dates: tuple[str, float]
    timestamps: tuple[str, float]
    times: tuple[str, float] | None
    first: str  # The pattern of a name's first character,
    illegal: str  # and of what it must not hold.
    name_bytes: int
    reserved: str
    label_bytes: int

    def to_times(self, numbers: pd.Series, display: str) -> pa.Array | None:
        """The dates or times that a variable holds, if its display format says so."""
        for clock in filter(None, (self.dates, self.timestamps, self.times)):
            if re.fullmatch(f"(?:{clock[0]})[0-9.]*", display):
                break
        else:
            return None
        seconds = numbers * clock[1]
        if clock is not self.times:
            seconds += (self.epoch - dt.date(1970, 1, 1)).days * DAY
        if not (known := seconds.dropna()).between(-719_162 * DAY, 2_932_897 * DAY, "left").all():
            return None  # Outside the years 1 to 9999.
        whole = (seconds // 1).astype("Int64") * 10**6
        microseconds = pa.array(whole + (seconds % 1 * 1e6).round().astype("Int64"))
        if clock is self.times:
            is_of_day = known.between(0, DAY, "left").all()
            return microseconds.cast(pa.time64("us") if is_of_day else pa.duration("us"))
        stamps = microseconds.cast(pa.timestamp("us"))
        return stamps.cast(pa.date32()) if clock is self.dates and not any(known % DAY) else stamps

    def legal_names(self, names: Iterable[str]) -> dict[str, str]:
        """The nearest name that the package allows for each, with no two alike."""
        nearest = {name: self._nearest(name) for name in names}
        legal, taken = {}, set()
        fold = str if self is STATA else str.casefold
        # A name that is legal as it stands has the first claim.
        for name in sorted(nearest, key=lambda name: nearest[name] != name):
            new, number = nearest[name], 1
            while fold(new) in taken:
                number += 1
                new = f"{clip(nearest[name], self.name_bytes - len(str(number)) - 1)}_{number}"
            legal[name] = new
            taken.add(fold(new))
        return {name: legal[name] for name in nearest}

    def _nearest(self, name: str) -> str:
        new = re.sub(self.illegal, "_", name)
        if not re.match(self.first, new):
            new = new.lstrip("_.")
        if not re.match(self.first, new) or re.fullmatch(self.reserved, new):
            new = f"v{new}"
        # Stata counts characters where the others count bytes.
        return new[: self.name_bytes] if self is STATA else clip(new, self.name_bytes)


def clip(text: str, n_bytes: int) -> str:
    return text.encode()[:n_bytes].decode(errors="ignore")


STATA = Package(
    "Stata",
    dt.date(1960, 1, 1),
    dates=("%-?t?d.*", DAY),
    timestamps=("%-?tc.*", 0.001),
    times=None,
    first=r"[^\W\d]",
    illegal=r"\W",
    name_bytes=32,
    reserved=r"_(all|b|coef|cons|n|N|pi|pred|rc|se|skip)|byte|double|float|if|in|int|long|"
    r"str(L|[0-9]+)|using|with",
    label_bytes=320,
)
SPSS = Package(
    "SPSS",
    dt.date(1582, 10, 14),
    dates=("[AEJS]?DATE|QYR|MOYR|WKYR", 1),
    timestamps=("DATETIME|YMDHMS", 1),
    times=("[DM]?TIME", 1),
    first=r"[^\W\d_]",
    illegal=r"[^\w.@#$]",
    name_bytes=64,
    reserved="(?i)ALL|AND|BY|EQ|GE|GT|LE|LT|NE|NOT|OR|TO|WITH",
    label_bytes=255,
)
SAS = Package(
    "SAS",
    dt.date(1960, 1, 1),
    dates=(
        "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|"
        "JULIAN|NLDATE|(IS|B|E)8601DA",
        DAY,
    ),
    timestamps=("DATETIME|DATEAMPM|MDYAMPM|DTDATE|DTMONYY|NLDATM|(IS|B|E)8601D[NTZ]", 1),
    times=("TIME|TIMEAMPM|HHMM|MMSS|TOD|(IS|B|E)8601TM", 1),
    first="[A-Za-z_]",
    illegal="[^A-Za-z0-9_]",
    name_bytes=32,
    reserved="(?i)_(N|ERROR|NUMERIC|CHARACTER|ALL)_",
    label_bytes=255,
)
PACKAGES = {".dta": STATA, ".sav": SPSS, ".zsav": SPSS, ".sas7bdat": SAS, ".xpt": SAS}
