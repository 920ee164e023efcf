"""The work of `mcr certify`: certify a table, and print the result."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from mcr_certify.comparison import compare
from mcr_certify.data.assumptions import Refusal
from mcr_certify.diagnostics.guide import Guide
from mcr_certify.diagnostics.stability import measure_stability
from mcr_certify.noise.certification import certify_noise
from mcr_certify.reporting.formatting import figure, wrapped
from mcr_certify.risk.certification import certify
from mcr_core import atomic_path


@dataclass(frozen=True)
class Job:
    """The arguments of `certify`, grouped by which of the other functions take them too."""

    target: str | None
    imputers: list[str]
    table: dict[str, Any]
    learning: dict[str, Any]
    bound: dict[str, Any]
    gap: str

    def run(
        self,
        frame: pd.DataFrame,
        as_json: bool,
        plot: Path | None,
        stability: bool,
        gaps: Any,
        guide: bool,
    ) -> None:
        typer.echo(f"Certifying on {len(frame):,} rows...", err=True)
        try:
            result, best, imputer = self._certify(frame)
        except Refusal as refusal:
            if as_json:
                typer.echo(json.dumps({"refused": refusal.args[0]}, indent=2))
            raise
        content, texts = result.to_dict(), [str(result)]
        if stability:
            settings = self.table | self.learning | {"model": best.estimator}
            runs = measure_stability(frame, self.target, imputer, gaps=gaps, **settings)
            content["stability"] = runs.to_dict("list")
            texts.append(_describe_stability(runs, gaps))
        if guide:
            found = self._guide(frame, best if self.target is None else best.noise)
            content["guide"] = found.to_dict()
            texts.append(str(found))
        if plot:
            with atomic_path(plot) as scratch:
                result.plot().savefig(scratch, dpi=150)
        typer.echo(json.dumps(content, indent=2) if as_json else "\n\n".join(texts))

    def _certify(self, frame: pd.DataFrame) -> tuple[Any, Any, str | None]:
        """What to print, the best certificate in it, and that one's imputer."""
        settings = self.table | self.bound
        if self.target is not None:
            settings |= self.learning | {"gap": self.gap}
        if len(self.imputers) > 1:
            comparison = compare(frame, self.imputers, self.target, **settings)
            return comparison, comparison.certificates[comparison.best], comparison.best
        default = "core:constant" if settings["noise"] == "constant" else None
        name = self.imputers[0] if self.imputers else default
        if self.target is None:
            found: Any = certify_noise(frame, name, **settings)
        else:
            found = certify(frame, self.target, name, **settings)
        return found, found, name

    def _guide(self, frame: pd.DataFrame, noise: Any) -> Guide:
        from mcr_certify.diagnostics.quantities import estimate  # torch is slow to import

        rows = noise.imputer.space.select(frame)
        quantities = estimate(noise.imputer, rows, "core:wasserstein", self.table["random_state"])
        return Guide(*quantities, delta=min(self.bound["delta"], 0.49))


def _describe_stability(runs: pd.DataFrame, gaps: Any) -> str:
    means, difference = runs.mean().map(figure), runs["difference"]
    pattern = gaps or "in the table's own patterns"
    return wrapped(
        f"Stability, measured and not certified: with values of the complete rows hidden "
        f"({pattern}), the risk was {means['imputed risk']} on the imputed rows and "
        f"{means['clean risk']} on the true ones. Over {len(runs)} repeats the difference ran "
        f"from {figure(difference.min())} to {figure(difference.max())}."
    )
