"""The imputers that compete in a stack, from names, instances and what plugins offer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from mcr_core.errors import MCRError, listed, require
from mcr_core.interfaces.imputer import Imputer
from mcr_core.registry.discovery import plugins
from mcr_core.registry.lookup import create, short_name

DEFAULT = "default"


@dataclass(frozen=True)
class Candidate:
    """An imputer, with its part in one stack.

    Parameters
    ----------
    estimator : Imputer
        Unfitted. One of scikit-learn's will do where the data are a matrix.
    costly : bool
        Validate it on one fold only, and refit it only if it earns much weight.
    required : bool
        Validate it on every fold, whatever the time. The first candidate always is.
    screened : bool
        Try it last, and only if it expects to improve on its control: see `Imputer.may_improve_on`.
    draft : Imputer, optional
        A quicker version of the estimator, which is validated in its place. A costly candidate
        whose draft earns little weight stops there.
    trial : Imputer, optional
        A rough version, which is fitted to one fold first. Unless it promises to improve the blend
        of the others, nothing more is spent on the candidate.
    control : str, optional
        The name of a candidate that differs from this one in a single respect. The report gives
        the gain from that.
    row_free : bool
        The task's training data ensure that its model holds no rows, whatever it declares.
    """

    estimator: Imputer
    costly: bool = False
    required: bool = False
    screened: bool = False
    draft: Imputer | None = None
    control: str | None = None
    row_free: bool = False
    trial: Imputer | None = None

    @property
    def trains_network(self) -> bool:
        return _is_ours(self.estimator) and self.estimator.trains_network

    def may_improve_on(self, control: Imputer, share: float) -> bool:
        return _is_ours(self.estimator) and self.estimator.may_improve_on(control, share)


def resolve(
    given: Sequence[str | Imputer], domain: str, builtin: Mapping[str, Imputer]
) -> dict[str, Candidate]:
    """Candidates by the names that reports call them. `builtin` holds the domain's own."""
    is_list = not isinstance(given, str) and hasattr(given, "__iter__")
    require(is_list, "candidates", given, "a list of names or imputers")
    candidates: dict[str, Candidate] = {}
    named_before = set()
    for entry in _with_defaults(given, domain, builtin):
        if isinstance(entry, str) and entry in builtin:
            candidates[entry] = Candidate(builtin[entry])
            continue
        imputer = _create_for(entry, domain, builtin)
        if isinstance(entry, str):
            if type(imputer) in named_before:
                continue
            named_before.add(type(imputer))
        name = short_name(imputer)
        if name in candidates:
            name = f"{name} {len(candidates) + 1}"
        candidates[name] = Candidate(imputer, costly=_is_ours(imputer) and imputer.costly)
    return candidates


def without_rows(candidates: Mapping[str, Candidate]) -> dict[str, Candidate]:
    """Those that can be fitted so as to hold no rows, and are set to."""
    chosen = {}
    for name, candidate in candidates.items():
        estimator = _keeping_no_rows(candidate.estimator)
        if candidate.row_free or (_is_ours(estimator) and not estimator.holds_rows):
            draft = None if candidate.draft is None else _keeping_no_rows(candidate.draft)
            chosen[name] = replace(candidate, estimator=estimator, draft=draft)
    if not chosen:
        raise MCRError(
            f"Every candidate holds rows of the data: {listed(candidates)}. Add one that holds "
            "none, such as 'regression', or let the model keep rows (leave out --no-rows, or "
            "keep_rows=False)."
        )
    return chosen


def _is_ours(imputer: object) -> bool:
    """scikit-learn's imputers have `fit` and `transform`, but declare nothing."""
    return isinstance(imputer, Imputer)


def _keeping_no_rows(imputer: Imputer) -> Imputer:
    if "keep_rows" in imputer.get_params(deep=False):
        return create("imputer", imputer, keep_rows=False)
    return imputer


def _with_defaults(
    given: Sequence[str | Imputer], domain: str, builtin: Mapping[str, Imputer]
) -> Iterator[str | Imputer]:
    for entry in given:
        if not (isinstance(entry, str) and entry == DEFAULT):
            yield entry
            continue
        yield from builtin
        # The core's come first, since a stack falls back on its first candidate.
        for plugin in sorted(plugins(), key=lambda plugin: plugin.name != "core"):
            for name in plugin.default_candidates.get(domain, ()):
                yield name if ":" in name else f"{plugin.name}:{name}"


def _create_for(entry: str | Imputer, domain: str, builtin: Mapping[str, Imputer]) -> Imputer:
    hint = f" The {domain} domain also has {listed(builtin)}." if builtin else ""
    try:
        imputer = create("imputer", entry)
    except MCRError as error:
        raise MCRError(f"{error}{hint}") from error
    domains = getattr(imputer, "domains", Imputer.domains)
    if domain not in domains:
        raise MCRError(
            f"The candidate {entry!r} declares the domains {domains}, and not {domain!r}. "
            f"Leave it out, or add that to its `domains`.{hint}"
        )
    return imputer
