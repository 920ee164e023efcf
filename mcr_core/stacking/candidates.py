"""The imputers that compete in a stack, from names, instances and what plugins offer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from mcr_core.errors import MCRError, listed, require
from mcr_core.interfaces.imputer import Imputer
from mcr_core.registry.discovery import plugins
from mcr_core.registry.lookup import create, registered_name

DEFAULT = "default"


@dataclass(frozen=True)
class Candidate:
    """One entry of a stack.

    Parameters
    ----------
    estimator : object
        Whatever the task's `fit` takes: usually an unfitted Imputer.
    costly : bool
        Validate it on one fold only, and refit it only if it earns much weight.
    required : bool
        Validate it on every fold, whatever the time. The first candidate always is.
    screened : bool
        Try it only if the network without MCR earned weight and overfitted.
    draft : object, optional
        A quicker version of the estimator, which is validated in its place. A costly candidate
        whose draft earns little weight stops there.
    row_free : bool
        The task's training data ensure that its model holds no rows, whatever it declares.
    """

    NETWORK: ClassVar[str] = "network"
    MCR: ClassVar[str] = "network with MCR"
    PAIRS: ClassVar[str] = "kernel ridge on the pairs"
    TRANSPORT: ClassVar[str] = "transport"

    estimator: Any
    costly: bool = False
    required: bool = False
    screened: bool = False
    draft: Any = None
    row_free: bool = False


def resolve(given: Sequence[Any], domain: str, builtin: Mapping[str, Any]) -> dict[str, Candidate]:
    """Candidates by the names that reports call them. `builtin` holds the domain's own."""
    valid = not isinstance(given, str) and hasattr(given, "__iter__")
    require(valid, "candidates", given, "a list of names or imputers")
    named: dict[str, Candidate] = {}
    seen = set()
    for entry in given:
        for each in [*builtin, *_offered(domain)] if _is(entry, [DEFAULT]) else [entry]:
            if _is(each, builtin):
                named[each] = Candidate(builtin[each])
                continue
            imputer = _suited(each, domain, builtin)
            full = registered_name(imputer) or type(imputer).__name__
            if isinstance(each, str):
                if full in seen:
                    continue
                seen.add(full)
            name = full.rpartition(":")[2]
            name = f"{name} {len(named) + 1}" if name in named else name
            named[name] = Candidate(imputer, getattr(imputer, "costly", False))
    return named


def without_rows(candidates: Mapping[str, Candidate]) -> dict[str, Candidate]:
    """Those that can be fitted so as to hold no rows, and are set to."""
    chosen = {}
    for name, candidate in candidates.items():
        estimator = _keeping_no_rows(candidate.estimator)
        # scikit-learn's imputers do not say.
        if candidate.row_free or not getattr(estimator, "holds_rows", True):
            draft = _keeping_no_rows(candidate.draft)
            chosen[name] = replace(candidate, estimator=estimator, draft=draft)
    if not chosen:
        raise MCRError(
            f"Every candidate holds rows of the data: {listed(candidates)}. Add one that holds "
            "none, such as 'regression', or let the model keep rows (leave out --no-rows, or "
            "keep_rows=False)."
        )
    return chosen


def _keeping_no_rows(estimator: Any) -> Any:
    if hasattr(estimator, "get_params") and "keep_rows" in estimator.get_params(deep=False):
        return create("imputer", estimator, keep_rows=False)
    return estimator


def _is(entry: Any, names: Any) -> bool:
    return isinstance(entry, str) and entry in names


def _offered(domain: str) -> list[str]:
    """The core's come first, since a stack falls back on its first candidate."""
    return [
        f"{plugin.name}:{name}"
        for plugin in sorted(plugins(), key=lambda plugin: plugin.name != "core")
        for name in plugin.default_candidates.get(domain, ())
    ]


def _suited(entry: Any, domain: str, builtin: Mapping[str, Any]) -> Any:
    own = f" The {domain} domain also has {listed(builtin)}." * bool(builtin)
    try:
        imputer = create("imputer", entry)
    except MCRError as error:
        raise MCRError(f"{error}{own}") from error
    if domain not in (domains := getattr(imputer, "domains", Imputer.domains)):
        raise MCRError(
            f"The candidate {entry!r} declares the domains {domains}, and not {domain!r}. "
            f"Leave it out, or add that to its `domains`.{own}"
        )
    return imputer
