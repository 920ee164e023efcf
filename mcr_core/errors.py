"""What MCR raises and warns of. Each message names the cause and the remedy."""

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType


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


def counted(count: int, noun: str) -> str:
    """A number with its noun, for a message.

    >>> counted(1, "row"), counted(2000, "row")
    ('1 row', '2,000 rows')
    """
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def optional(module: str, purpose: str) -> ModuleType:
    """Import a module of the `dask` extra, or raise an error that says how to install it.

    Parameters
    ----------
    module : str
    purpose : str
        What needs it, as the subject of a sentence.

    Examples
    --------
    >>> optional("dask", "A cluster").__name__
    'dask'
    """
    try:
        return import_module(module)
    except ImportError as error:
        raise MCRError(
            f"{purpose} needs the module {module}. In MCR's folder, run: pip install '.[dask]'"
        ) from error
