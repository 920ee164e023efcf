"""The flags of `mcr certify`. `--help` must stay quick."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from mcr_core import MCRError, OutputClaim, listed, options as shared
from mcr_tabular import options

PICTURES = (".png", ".svg", ".pdf")
_model = partial(typer.Option, rich_help_panel="The model")
_bound = partial(typer.Option, rich_help_panel="The bound")


@shared.expand_groups()
def certify(
    data: options.Data,
    *,
    target: Annotated[
        str | None, typer.Option(help="The column to predict. Without it, bound the noise alone.")
    ] = None,
    as_json: shared.Json = False,
    plot: Annotated[Path | None, typer.Option(help="Also draw the terms: PNG, SVG or PDF.")] = None,
    overwrite: shared.Overwrite = False,
    stability: Annotated[
        bool, typer.Option("--stability", help="Also measure the noise term, by hiding values.")
    ] = False,
    guide: Annotated[
        bool, typer.Option("--guide", help="Also show the terms of MCR's own bounds.")
    ] = False,
    imputer: Annotated[
        list[str] | None, _model(help="A name from `mcr plugins`. Repeat it to compare several.")
    ] = None,
    learner: Annotated[str | None, _model(help="ridge, logistic or kernel.")] = None,
    loss: Annotated[
        str | None, _model(help="squared or absolute for a number; error or log for classes.")
    ] = None,
    positive: Annotated[str | None, _model(help="The class to tell from all the others.")] = None,
    use: Annotated[list[str] | None, _model(help="A feature; by default all. Repeatable.")] = None,
    leave: options.Leave = None,
    seed: shared.Seed = 0,
    checkpoints: shared.Checkpoints = None,
    delta: Annotated[float, _bound(help="The chance that the bound is wrong.")] = 0.05,
    group: Annotated[
        str | None,
        _bound(help="A column that marks dependent rows, such as a patient. Each counts once."),
    ] = None,
    noise: Annotated[
        str,
        _bound(
            help="held-out, constant or worst-case; with no target, also regression-l2 or "
            "regression-l1."
        ),
    ] = "held-out",
    generalisation: Annotated[
        str, _bound(help="held-out, or uniform to train the model on all rows.")
    ] = "held-out",
    holdout: Annotated[float, _bound(help="The share of rows to prove the bound on.")] = 0.5,
    bounds: Annotated[
        list[str] | None, _bound(metavar="COLUMN=LOW:HIGH", help="A known range. Repeatable.")
    ] = None,
    standardise: Annotated[bool, _bound(help="Measure distances in standard deviations.")] = True,
    reading: options.ReadingFlags,
    simulation: options.SimulationFlags,
) -> None:
    """How far can a model trained on imputed data be trusted? Bound its risk on clean data."""
    gaps = simulation.simulator()
    if plot and plot.suffix.lower() not in PICTURES:
        raise MCRError(f"--plot writes {listed(PICTURES)} files, not {plot.name}. Rename it.")
    concerns_a_target = learner or loss or positive or generalisation != "held-out" or stability
    if target is None and concerns_a_target:
        raise MCRError(
            "--learner, --loss, --positive, --generalisation and --stability need a --target."
        )
    if guide and noise.startswith("regression"):
        raise MCRError(f"--guide needs an imputer of your choice, which --noise {noise} rules out.")
    if gaps and not stability:
        raise MCRError("Simulated gaps serve to measure stability. Add --stability.")

    from mcr_certify.cli.findings import CertifyFindings
    from mcr_core import checkpoints as resumable, closing_warnings
    from mcr_tabular.files import TableFile, whole_table
    from mcr_tabular.schema import Declared

    table = reading.settings() | {
        "features": use,
        "leave": leave or [],
        "bounds": options.parse_bounds(bounds or []),
        "standardise": standardise,
        "random_state": seed,
    }
    learning = {"model": learner, "loss": loss, "positive": positive}
    bound = {"noise": noise, "delta": delta, "holdout": holdout, "groups": group}
    settings = table | bound | ({} if target is None else learning | {"gap": generalisation})
    with closing_warnings(), OutputClaim([data], overwrite) as claim, resumable(checkpoints):
        claim.add_files(plot)
        declared = Declared.of(**reading.settings())
        left = [*(leave or []), *([group] if group else [])]
        file = TableFile(data, **reading.file_settings(), left_columns=left, declared=declared)
        frame = whole_table(file).frame
        findings = CertifyFindings(
            frame, target, list(dict.fromkeys(imputer or [])), settings, as_json
        )
        if stability:
            findings.add_stability(gaps, table | learning)
        if guide:
            findings.add_guide(delta, seed)
        findings.write(plot)
