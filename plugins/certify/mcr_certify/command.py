"""`mcr certify`."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from mcr_certify import risk
from mcr_certify.assumptions import Refusal
from mcr_certify.certificate import figure, wrapped
from mcr_certify.comparison import compare
from mcr_certify.filling import features_of
from mcr_certify.guide import measured_guide
from mcr_certify.noise import certify_noise
from mcr_certify.stability import measure_stability
from mcr_core import (
    MCRError,
    atomic_path,
    checkpoints as resumable,
    closing_warnings,
    options as shared,
)
from mcr_tabular import options
from mcr_tabular.files import read_whole

PICTURES = (".png", ".svg", ".pdf")


def _model(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="The model", **settings)


def _bound(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="The bound", **settings)


def certify(
    data: options.Data,
    target: Annotated[
        str | None, typer.Option(help="The column to predict. Without it, bound the noise alone.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Also draw the terms: PNG, SVG or PDF.")] = None,
    stability: Annotated[
        bool, typer.Option("--stability", help="Also measure the noise term, by hiding values.")
    ] = False,
    guide: Annotated[
        bool, typer.Option("--guide", help="Also show the terms of MCR's own bounds.")
    ] = False,
    imputer: Annotated[
        list[str] | None, _model(help="A name from `mcr plugins`. Repeat it to compare several.")
    ] = None,
    model: Annotated[str | None, _model(help="ridge, logistic or kernel.")] = None,
    loss: Annotated[
        str | None, _model(help="squared or absolute for a number; error or log for classes.")
    ] = None,
    positive: Annotated[str | None, _model(help="The class to tell from all the others.")] = None,
    use: Annotated[list[str] | None, _model(help="A feature; by default all. Repeatable.")] = None,
    leave: options.Leave = None,
    seed: shared.Seed = 0,
    checkpoints: shared.Checkpoints = None,
    delta: Annotated[float, _bound(help="The chance that the bound is wrong.")] = 0.05,
    noise: Annotated[
        str,
        _bound(
            help="held-out, constant or worst-case; with no target, also regression-l2 or "
            "regression-l1."
        ),
    ] = "held-out",
    gap: Annotated[
        str, _bound(help="held-out, or uniform to train the model on all rows.")
    ] = "held-out",
    holdout: Annotated[float, _bound(help="The share of rows to prove the bound on.")] = 0.5,
    bounds: Annotated[
        list[str] | None, _bound(metavar="COLUMN=LOW:HIGH", help="A known range. Repeatable.")
    ] = None,
    standardise: Annotated[bool, _bound(help="Measure distances in standard deviations.")] = True,
    na: options.Na = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    simulate: options.Simulate = None,
    rate: options.Rate = None,
    by: options.By = None,
    hide: options.Hide = None,
) -> None:
    """How far can a model trained on imputed data be trusted? Bound its risk on clean data."""
    gaps = options.simulator(simulate, rate, by, hide)
    _check_plot(plot)
    if target is None and (model or loss or positive or gap != "held-out" or stability):
        raise MCRError("--model, --loss, --positive, --gap and --stability need a --target.")
    if guide and noise.startswith("regression"):
        raise MCRError(f"--guide needs an imputer of your choice, which --noise {noise} rules out.")
    if gaps and not stability:
        raise MCRError("Simulated gaps serve to measure stability. Add --stability.")
    left = leave or []
    table: dict[str, Any] = {"features": use, "leave": left, "standardise": standardise}
    table |= {"bounds": options.parse_bounds(bounds or []), "random_state": seed}
    settings = table | {"noise": noise, "delta": delta, "holdout": holdout}
    task: dict[str, Any] = {"loss": loss, "positive": positive}
    if target is not None:
        settings |= task | {"model": model, "gap": gap}
    with closing_warnings(), resumable(checkpoints):
        frame = read_whole(data, na, separator, decimal, sheet, left).frame
        typer.echo(f"Certifying on {len(frame):,} rows...", err=True)
        try:
            result, best, chosen = _certified(frame, target, imputer or [], settings)
        except Refusal as refusal:
            if as_json:
                typer.echo(json.dumps({"refused": refusal.args[0]}, indent=2))
            raise
        content, texts = result.to_dict(), [str(result)]
        if stability:
            runs = measure_stability(
                frame, target, chosen, model=best.estimator, gaps=gaps, **task, **table
            )
            content["stability"] = runs.to_dict("list")
            texts.append(_stability(runs, gaps))
        if guide:
            filler = (best if target is None else best.noise).filler
            rows, rng = features_of(frame, filler.space), np.random.default_rng(seed)
            found = measured_guide(filler, rows, "core:wasserstein", min(delta, 0.49), rng)
            content["guide"] = found.to_dict()
            texts.append(str(found))
        if plot:
            with atomic_path(plot) as scratch:
                result.plot().savefig(scratch, dpi=150)
        typer.echo(json.dumps(content, indent=2) if as_json else "\n\n".join(texts))


def _certified(
    frame: pd.DataFrame, target: str | None, imputers: list[str], settings: dict[str, Any]
) -> tuple[Any, Any, str | None]:
    """What to print, the best certificate in it, and that one's imputer."""
    if len(names := list(dict.fromkeys(imputers))) > 1:
        comparison = compare(frame, names, target, **settings)
        return comparison, comparison.certificates[comparison.best], comparison.best
    name = names[0] if names else "core:constant" if settings["noise"] == "constant" else None
    if target is None:
        found: Any = certify_noise(frame, name, **settings)
    else:
        found = risk.certify(frame, target, name, **settings)
    return found, found, name


def _check_plot(path: Path | None) -> None:
    if path and path.suffix.lower() not in PICTURES:
        raise MCRError(f"--plot writes {', '.join(PICTURES)} files, not {path.name}. Rename it.")
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise MCRError(f"{path} is not a file in a folder that exists. Check the path.")


def _stability(runs: pd.DataFrame, gaps: Any) -> str:
    means, difference = runs.mean().map(figure), runs["difference"]
    pattern = gaps or "in the table's own patterns"
    return wrapped(
        f"Stability, measured and not certified: with values of the complete rows hidden "
        f"({pattern}), the risk was {means['imputed risk']} on the imputed rows and "
        f"{means['clean risk']} on the true ones. Over {len(runs)} repeats the difference ran "
        f"from {figure(difference.min())} to {figure(difference.max())}."
    )
