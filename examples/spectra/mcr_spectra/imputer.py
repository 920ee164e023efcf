from collections.abc import Sequence

from mcr_core import BlendImputer


class SpectraImputer(BlendImputer):
    """Fills the dead channels of spectra, one a row."""

    def __init__(
        self,
        candidates: Sequence[str] = ("default",),
        *,
        time_budget: float | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
        random_state: int | None = None,
    ) -> None:
        super().__init__(
            candidates,
            network=None,
            domain="spectra",
            time_budget=time_budget,
            n_jobs=n_jobs,
            progress=progress,
            random_state=random_state,
        )
