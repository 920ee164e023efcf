"""The work of `mcr certify`: certify a table, and print the result."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from mcr_certify.comparison import compare
from mcr_certify.data.assumptions import Refusal
from mcr_certify.diagnostics.stability import measure_stability
from mcr_certify.reporting.formatting import figure, wrapped
from mcr_core import atomic_path


class CertifyFindings:
    """A certificate, or a comparison of several, to which diagnostics of the best can be added."""

    def __init__(
        self,
        frame: pd.DataFrame,
        target: str | None,
        imputers: list[str],
        settings: dict[str, Any],
        as_json: bool,
    ) -> None:
        self.frame = frame
        self.target = target
        self.as_json = as_json
        typer.echo(f"Certifying on {len(frame):,} rows...", err=True)
        try:
            comparison = compare(frame, imputers or [None], target, **settings)
        except Refusal as refusal:
            if as_json:
                typer.echo(json.dumps({"refused": refusal.args[0]}, indent=2))
            raise
        self.best: Any = comparison.certificates[comparison.best]
        noise: Any = getattr(self.best, "noise", self.best)
        self.imputer = noise.imputer
        self.result = comparison if len(imputers) > 1 else self.best
        self.content = self.result.to_dict()
        self.texts = [str(self.result)]

    def add_stability(self, gaps: Any, settings: dict[str, Any]) -> None:
        settings = settings | {"model": self.best.estimator, "gaps": gaps}
        settings["features"] = self.imputer.space.names  # without the columns that mark groups
        runs = measure_stability(self.frame, self.target, self.imputer.estimator, **settings)
        means = runs.mean().map(figure)
        difference = runs["difference"]
        pattern = gaps or "in the table's own patterns"
        text = (
            f"Stability, measured and not certified: with values of the complete rows hidden "
            f"({pattern}), the risk was {means['imputed risk']} on the imputed rows and "
            f"{means['clean risk']} on the true ones. Over {len(runs)} repeats the difference ran "
            f"from {figure(difference.min())} to {figure(difference.max())}."
        )
        self.content["stability"] = runs.to_dict("list")
        self.texts.append(wrapped(text))

    def add_guide(self, delta: float, seed: int) -> None:
        from mcr_certify.diagnostics.guide import estimate_guide  # torch is slow to import

        rows = self.imputer.space.select(self.frame)
        guide = estimate_guide(self.imputer, rows, min(delta, 0.49), seed)
        self.content["guide"] = guide.to_dict()
        self.texts.append(str(guide))

    def write(self, plot: Path | None) -> None:
        if plot:
            with atomic_path(plot) as scratch:
                self.result.plot().savefig(scratch, dpi=150)
        typer.echo(json.dumps(self.content, indent=2) if self.as_json else "\n\n".join(self.texts))
