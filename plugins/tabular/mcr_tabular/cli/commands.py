"""The flags of `mcr impute`, `apply`, `evaluate` and `demo`. `--help` must stay quick."""

from pathlib import Path
from typing import Annotated

import typer

from mcr_core import MCRError, closing_warnings, cluster, location, options as shared
from mcr_tabular import options
from mcr_tabular.cli import flags


def impute(
    data: options.Data,
    output: options.Output,
    overwrite: shared.Overwrite = False,
    save: shared.Save = None,
    no_rows: flags.NoRows = False,
    mark: options.Mark = False,
    intervals: options.Intervals = False,
    coverage: shared.Coverage = 0.9,
    draws: shared.Draws = 0,
    report: options.Report = None,
    na: options.Na = None,
    not_na: options.NotNa = None,
    kinds: options.Kinds = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    leave: options.Leave = None,
    bounds: flags.Bounds = None,
    group: options.Group = None,
    imputer: options.Imputer = None,
    candidates: shared.Candidates = None,
    predictor: shared.Part = None,
    discrepancy: shared.Part = None,
    critic: shared.Part = None,
    stopper: shared.Part = None,
    weight: shared.Weight = None,
    device: shared.Device = None,
    preset: options.Preset = "default",
    time_budget: shared.TimeBudget = None,
    jobs: shared.Jobs = None,
    checkpoints: shared.Checkpoints = None,
    seed: shared.Seed = 0,
    derived: flags.Derived = None,
    only_if: flags.OnlyIf = None,
    ordered: flags.Ordered = None,
    predictors: flags.Predictors = None,
    column_imputer: flags.ColumnImputer = None,
    formula: flags.Formula = None,
    sweeps: flags.Sweeps = None,
    long: flags.Long = None,
    delta: flags.Delta = None,
    tipping_point: flags.TippingPoint = None,
    scheduler: shared.Scheduler = None,
    workers: shared.Workers = None,
) -> None:
    """Fill the gaps of a table, and say what error to expect."""
    from mcr_tabular.cli import filling
    from mcr_tabular.imputer import TableImputer

    if no_rows and (draws or report):
        raise MCRError("--draws and --report need rows in the model. Leave out them or --no-rows.")
    drawing = filling.Drawing(draws, long, flags.delta(delta), tipping_point)
    outputs = filling.Outputs(
        output, mark, intervals, coverage, drawing, report, bool(scheduler or workers)
    )
    left = [*(leave or []), *([group] if group else [])]
    model = TableImputer(
        imputer or "core:blend",
        candidates=candidates or ("default",),
        predictor=predictor,
        discrepancy=discrepancy,
        critic=critic,
        stopper=stopper,
        weight=weight,
        device=device,
        bounds=options.parse_bounds(bounds or [], expressions=True),
        derived=flags.pairs("--derived", derived),
        only_if=flags.pairs("--only-if", only_if),
        formula=formula,
        predictors=flags.lists("--predictors", predictors),
        column_imputers=flags.pairs("--column-imputer", column_imputer),
        n_sweeps=sweeps,
        leave=left,
        preset=preset,
        keep_rows=not no_rows,
        time_budget=time_budget,
        n_jobs=jobs or workers,
        random_state=seed,
        **options.parse_declared(kinds, not_na),
    )
    reading = filling.Reading(data, na or (), separator, decimal, sheet, encoding)
    orders = flags.lists("--ordered", ordered)
    claim = outputs.claim(data, overwrite, save=save, checkpoints=checkpoints)
    with claim, cluster(scheduler, workers):
        filling.fit_and_fill(model, reading, outputs, group, save, checkpoints, orders)


def apply(
    model: Annotated[
        Path,
        typer.Argument(parser=location, metavar="MODEL", help="A model from `mcr impute --save`."),
    ],
    data: options.Data,
    output: options.Output,
    overwrite: shared.Overwrite = False,
    mark: options.Mark = False,
    intervals: options.Intervals = False,
    coverage: shared.Coverage = 0.9,
    draws: shared.Draws = 0,
    report: options.Report = None,
    na: options.Na = None,
    not_na: options.NotNa = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    long: flags.Long = None,
    delta: flags.Delta = None,
    tipping_point: flags.TippingPoint = None,
    scheduler: shared.Scheduler = None,
    workers: shared.Workers = None,
) -> None:
    """Fill the gaps of a table with a saved model. Columns are matched by name."""
    from mcr_tabular.cli import filling

    drawing = filling.Drawing(draws, long, flags.delta(delta), tipping_point)
    outputs = filling.Outputs(
        output, mark, intervals, coverage, drawing, report, bool(scheduler or workers)
    )
    reading = filling.Reading(data, na or (), separator, decimal, sheet, encoding)
    with outputs.claim(data, overwrite, model=model), cluster(scheduler, workers):
        real = options.parse_declared(None, not_na).get("not_na", {})
        filling.apply_model(model, reading, outputs, real)


def evaluate(
    data: options.Data,
    as_json: shared.Json = False,
    coverage: shared.Coverage = 0.9,
    na: options.Na = None,
    not_na: options.NotNa = None,
    kinds: options.Kinds = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    leave: options.Leave = None,
    group: options.Group = None,
    time: options.Time = None,
    simulate: options.Simulate = None,
    rate: options.Rate = None,
    by: options.By = None,
    hide: options.Hide = None,
    imputer: options.Imputer = None,
    candidates: shared.Candidates = None,
    time_budget: shared.TimeBudget = None,
    jobs: shared.Jobs = None,
    seed: shared.Seed = 0,
) -> None:
    """Can the fills be trusted? Hide known values, and score MCR beside simple methods."""
    from mcr_tabular.evaluation import experiment
    from mcr_tabular.files import read_whole
    from mcr_tabular.imputer import TableImputer
    from mcr_tabular.schema import Declared

    gaps = options.simulator(simulate, rate, by, hide)
    model = TableImputer(
        imputer or "core:blend",
        candidates=candidates or ("default",),
        leave=leave or [],
        time_budget=time_budget,
        n_jobs=jobs,
        random_state=seed,
        **options.parse_declared(kinds, not_na),
    )
    left = [name for name in (*(leave or []), group, time) if name]
    with closing_warnings():
        declared = Declared.of(model.kinds, model.not_na)
        table = read_whole(data, na, separator, decimal, sheet, left, encoding, declared)
        typer.echo(f"Testing on {len(table.frame):,} rows; this takes several fits...", err=True)
        result = experiment.evaluate(
            table.frame,
            model,
            groups=group,
            time=time,
            gaps=gaps,
            coverage=coverage,
            random_state=seed,
        )
        typer.echo(result.to_json() if as_json else result)


def demo(seed: shared.Seed = 0) -> None:
    """Hide one half or the other of most of scikit-learn's handwritten digits, and fill it in."""
    from mcr_tabular.cli.demo import compare_on_digits

    compare_on_digits(seed)
