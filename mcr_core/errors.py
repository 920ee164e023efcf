"""What MCR raises and warns of. Each message names the cause and the remedy."""

from collections.abc import Iterable


class MCRError(ValueError):
    """A fault that the user can mend. The command line prints it without a traceback."""


class MCRWarning(UserWarning):
    """The job was done, but there is something to know before trusting the result."""


def require(holds: bool, name: str, value: object, valid: str) -> None:
    """Refuse a setting unless `holds`, by saying "`name` must be `valid`, not `value`"."""
    if not holds:
        raise MCRError(f"{name} must be {valid}, not {value!r}.")


def listed(names: Iterable[object], most: int = 6) -> str:
    """Names for a message.

    >>> listed("abc", 2)
    'a, b and 1 more'
    """
    texts = [str(name) for name in names]
    shown = ", ".join(texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most} more"
