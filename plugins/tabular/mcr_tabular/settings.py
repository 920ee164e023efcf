"""The arguments of `TableImputer`, and the blend that they describe."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from sklearn.model_selection import BaseCrossValidator

from mcr_core import BlendImputer, Imputer, MCRError, create, listed, require, with_critic
from mcr_tabular.rules.declaring import Bounds

if TYPE_CHECKING:
    from mcr_core import Critic, Discrepancy, Predictor, Stopper

#: Any hashable value may be one. With `Hashable` keys, type checkers would refuse a dict[str, ...].
ColumnName: TypeAlias = Any

DEFAULT_CANDIDATES = ("default",)
FAST_CANDIDATES = ("core:regression", "core:constant")
PRESETS = ("default", "fast")
NETWORK_PARTS = ("predictor", "discrepancy", "stopper")


class TableSettings(Imputer):
    """It holds the arguments of `TableImputer`, whose docstring describes them."""

    def __init__(
        self,
        imputer: str | Imputer = "core:blend",
        *,
        candidates: Sequence[str | Imputer] = DEFAULT_CANDIDATES,
        predictor: str | Predictor | None = None,
        discrepancy: str | Discrepancy | None = None,
        critic: str | Critic | None = None,
        stopper: str | Stopper | None = None,
        weight: float | None = None,
        device: str | None = None,
        bounds: Bounds | None = None,
        derived: Mapping[ColumnName, str] | None = None,
        only_if: Mapping[ColumnName, str] | None = None,
        formula: str | None = None,
        family: str | None = None,
        time: ColumnName = None,
        predictors: Mapping[ColumnName, Sequence[ColumnName]] | None = None,
        column_imputers: Mapping[ColumnName, str | Imputer] | None = None,
        n_sweeps: int | None = None,
        leave: Collection[ColumnName] = (),
        kinds: Mapping[ColumnName, str] | None = None,
        not_na: Mapping[ColumnName, object] | None = None,
        cv: int | BaseCrossValidator | None = None,
        preset: str = "default",
        add_indicator: bool = False,
        detection_limits: bool | None = None,
        keep_rows: bool = True,
        time_budget: float | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
        random_state: int | None = None,
    ) -> None:
        self.imputer = imputer
        self.candidates = candidates
        self.predictor = predictor
        self.discrepancy = discrepancy
        self.critic = critic
        self.stopper = stopper
        self.weight = weight
        self.device = device
        self.bounds = bounds
        self.derived = derived
        self.only_if = only_if
        self.formula = formula
        self.family = family
        self.time = time
        self.predictors = predictors
        self.column_imputers = column_imputers
        self.n_sweeps = n_sweeps
        self.leave = leave
        self.kinds = kinds
        self.not_na = not_na
        self.cv = cv
        self.preset = preset
        self.add_indicator = add_indicator
        self.detection_limits = detection_limits
        self.keep_rows = keep_rows
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state


def make_blend(settings: TableSettings) -> BlendImputer:
    """The blend to fit. Even a single imputer goes in one, which is what measures its error."""
    imputer = create("imputer", settings.imputer)
    is_blend = isinstance(imputer, BlendImputer)
    blend = imputer if is_blend else BlendImputer([imputer], network=None)
    network_options = _network_options(settings)
    _choose_candidates(blend, settings, network_options, is_blend)

    # A network that the user has set up is always tried.
    if settings.weight or network_options.keys() - {"weight", "device"}:
        blend.screen_network = False
    elif blend.screen_network is None:
        blend.screen_network = isinstance(blend.network, str)
    if blend.network is None:
        _set_up_network(imputer, network_options, settings)
    else:
        blend.network = create("imputer", blend.network)
        _set_up_network(blend.network, network_options, settings)

    # What is left at its default here does not overrule a blend that was given as the imputer.
    blend.set_params(**_given(settings, ("cv", "time_budget", "n_jobs", "random_state")))
    if settings.detection_limits is not None:
        blend.task_options = {"detection_limits": settings.detection_limits}
    for name in ("keep_rows", "add_indicator"):
        given = getattr(settings, name)
        require(given in (True, False), name, given, "True or False")
    if not settings.keep_rows:
        blend.keep_rows = False
    blend.progress = settings.progress
    return blend


def by_column(settings: TableSettings, name: str) -> Mapping:
    """A setting that has a key for each column."""
    given = getattr(settings, name) or {}
    require(isinstance(given, Mapping), name, given, "a dict with a key for each column")
    return given


def _given(settings: TableSettings, names: Sequence[str]) -> dict[str, object]:
    """Those of the named settings that are not None."""
    values = {name: getattr(settings, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _network_options(settings: TableSettings) -> dict[str, object]:
    options = _given(settings, (*NETWORK_PARTS, "weight", "device"))
    if settings.critic is not None:
        options["discrepancy"] = with_critic(settings.discrepancy, settings.critic)
    return options


def _choose_candidates(
    blend: BlendImputer, settings: TableSettings, network_options: Collection[str], is_blend: bool
) -> None:
    """Apply `candidates` and `preset`. `is_blend` is False if the blend wraps a single imputer."""
    conflicts_with_fast = list(network_options)
    if settings.candidates not in (DEFAULT_CANDIDATES, list(DEFAULT_CANDIDATES)):
        if not is_blend:
            raise MCRError(
                f"The imputer {settings.imputer!r} is used alone, so it takes no candidates. Give "
                "either an imputer, or candidates to blend."
            )
        blend.candidates = settings.candidates
        conflicts_with_fast.append("candidates")

    require(settings.preset in PRESETS, "preset", settings.preset, " or ".join(map(repr, PRESETS)))
    if settings.preset == "fast":
        if conflicts_with_fast or not (is_blend and isinstance(settings.imputer, str)):
            raise MCRError(
                "The fast preset is a fixed blend with no network. Leave out either the preset, or "
                f"the {listed(conflicts_with_fast) or 'imputer'}."
            )
        blend.candidates = FAST_CANDIDATES
        blend.network = None
        blend.task_options = {"detection_limits": True}  # Named candidates would turn that off.


def _set_up_network(network: Imputer, options: dict[str, object], settings: TableSettings) -> None:
    for name, value in options.items():
        if name not in network.get_params():
            raise MCRError(
                f"The imputer {settings.imputer!r} has no network, so it takes no {name}. "
                "Leave that out, or choose the imputer 'mcr' or 'blend'."
            )
        if name in NETWORK_PARTS:
            create(name, value)  # A misspelt name should fail now, not minutes into the fit.
        network.set_params(**{name: value})
