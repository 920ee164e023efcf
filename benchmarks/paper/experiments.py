"""Wang and Shahrampour's synthetic experiments, as Markdown tables and one picture.

python benchmarks/paper/experiments.py [--full] [--only sizes stopping] [--picture paper.png]

By default there are 5 seeds and an eighth of the paper's epochs, except for the stopping point.
--full has the paper's 20 seeds and all its epochs.
"""

import argparse
import os
from collections.abc import Iterable
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from multiprocessing import get_context

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import sem

from mcr_core import progress_bar
from problem import SCALES
from runs import Run, reference_error, train

RATIOS = (2, 10, 20)
# Table V's learning rates, without MCR and with it.
WIDTHS = {
    16: (5e-3, 5e-3),
    32: (2.5e-3, 2.5e-3),
    64: (2e-3, 1.5e-3),
    128: (1.5e-3, 1.5e-3),
    256: (1.1e-3, 1.1e-3),
}
DEPTHS = {2: 5e-3, 4: 1e-3, 6: 5e-4}
SHORT = Run(plain_rate=5e-3, rate=5e-3, decay=0, epochs=2000)  # Tables VII to IX


@dataclass
class Lab:
    """Trains runs in parallel, and each of them only once."""

    pool: Executor
    seeds: int
    share: float  # of the paper's epochs
    picture: str
    done: dict[Run, tuple[float, list[dict[str, float]]]] = field(default_factory=dict)

    def repeats(self, run: Run, scale: str) -> list[Run]:
        epochs = run.epochs if run.watched else int(run.epochs * self.share)
        return [replace(run, scale=scale, seed=seed, epochs=epochs) for seed in range(self.seeds)]

    def results(self, run: Run, scale: str) -> tuple[np.ndarray, list[list[dict[str, float]]]]:
        """Each seed's test error and history."""
        runs = self.repeats(run, scale)
        new = [repeat for repeat in runs if repeat not in self.done]
        with progress_bar(len(new), True) as show:
            for index, result in enumerate(self.pool.map(train, new)):
                self.done[new[index]] = result
                show(index + 1, "Training")
        results = [self.done[repeat] for repeat in runs]
        return np.array([error for error, _ in results]), [history for _, history in results]

    def reduction(self, run: Run, scale: str) -> str:
        """The paper's measure: by what percentage MCR lowers the RMSE."""
        return spread(100 * (1 - self.results(run, scale)[0] / self.results(run.plain, scale)[0]))

    def both_scales(self, run: Run) -> list[str]:
        return [self.reduction(run, scale) for scale in SCALES]


def spread(values: Iterable[float], digits: int = 1) -> str:
    values = list(values)
    return f"{np.mean(values):.{digits}f} ± {sem(values):.{digits}f}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def references(lab: Lab) -> None:
    """Test RMSE at n = 100, m = 2,000"""
    row("targets", "column mean", "network", "network with MCR", "kernel ridge")
    for scale in SCALES:
        mean, ridge = (
            [reference_error(name, run) for run in lab.repeats(Run(), scale)]
            for name in ("constant", "kernel-ridge")
        )
        plain, penalised = (lab.results(run, scale)[0] for run in (Run().plain, Run()))
        row(scale, *(spread(errors, 3) for errors in (mean, plain, penalised, ridge)))


def sizes(lab: Lab) -> None:
    """Table II"""
    row("n", "m / n", *SCALES)
    for n in (10, 25, 50, 100, 200):
        for ratio in RATIOS:
            row(n, ratio, *lab.both_scales(Run(n=n, ratio=ratio)))


def capacity(lab: Lab) -> None:
    """Figure 2"""
    row("width", "depth", *SCALES)
    for width, (plain_rate, rate) in WIDTHS.items():
        row(
            width, 2, *lab.both_scales(Run(ratio=10, width=width, plain_rate=plain_rate, rate=rate))
        )
    for depth, rate in DEPTHS.items():
        row(64, depth, *lab.both_scales(Run(ratio=10, depth=depth, plain_rate=rate, rate=rate)))


def weights(lab: Lab) -> None:
    """Figure 3"""
    row("weight", *SCALES)
    for weight in (0.002, 0.005, 0.01, 0.02, 0.1, 1):
        row(weight, *lab.both_scales(replace(SHORT, weight=weight)))


def distances(lab: Lab) -> None:
    """Table III: MMD / Wasserstein / no penalty, at MCR's learning rate"""
    row("width", "m / n", *SCALES)
    for width in (64, 128, 256):
        for ratio in RATIOS:
            run = replace(SHORT, width=width, depth=4, ratio=ratio, rate=2e-3)
            control = replace(run.plain, rate=run.rate)
            runs = replace(run, distance="mmd", weight=1), run, control
            row(width, ratio, *(" / ".join(lab.reduction(r, s) for r in runs) for s in SCALES))


def shifts(lab: Lab) -> None:
    """Figure 4"""
    row("shift", *(f"{scale}: {x}" for scale in SCALES for x in ("xi", "Eq. 14 warns", "gain")))
    for shift in (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4):
        run = replace(SHORT, shift=shift)
        cells = []
        for scale in SCALES:
            ends = [history[-1] for history in lab.results(run, scale)[1]]
            warned = f"{sum(end['warned'] for end in ends)} of {lab.seeds}"
            cells += [spread(end["xi"] for end in ends), warned, lab.reduction(run, scale)]
        row(shift, *cells)


def stopping(lab: Lab) -> None:
    """Figure 5"""
    row("targets", "runs that stop", "at epoch", "MCR is clearly ahead from epoch")
    run = replace(SHORT, critic_rate=5e-3, decay=0.01, watched=True)
    figure = Figure((9, 3.2))
    for scale, axes in zip(SCALES, figure.subplots(1, 2), strict=True):
        limits = []
        for label, variant in {"without MCR": run.plain, "with MCR": run}.items():
            histories = lab.results(variant, scale)[1]
            epochs = np.array([e["step"] for e in histories[0] if "test" in e])
            curves = np.array([[e["test"] for e in h if "test" in e] for h in histories])
            limits.append(curves.mean(axis=0) + np.outer([-1, 1], sem(curves)))
            axes.plot(epochs, curves.mean(axis=0), label=label)
            axes.fill_between(epochs, *limits[-1], alpha=0.25)
        stops = [e["step"] for history in histories for e in history if e.get("stop")]
        if stops:
            axes.axvline(np.mean(stops), color="grey", linestyle=":", label="Algorithm 1 stops")
        axes.set(title=f"{scale} targets", xlabel="epoch", ylabel="test RMSE")
        axes.legend()
        (plain_lower, _), (_, penalised_upper) = limits
        is_ahead = penalised_upper < plain_lower
        ahead = epochs[np.logical_and.accumulate(is_ahead[::-1])[::-1]]  # and stays so
        when = f"{min(stops)} to {max(stops)}" if stops else ""
        row(scale, f"{len(stops)} of {lab.seeds}", when, ahead[0] if len(ahead) else "never")
    figure.savefig(lab.picture, dpi=100, bbox_inches="tight")


EXPERIMENTS = {
    experiment.__name__: experiment
    for experiment in (references, sizes, capacity, weights, distances, shifts, stopping)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--picture", default="paper.png")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        seeds, share = (20, 1) if arguments.full else (5, 1 / 8)
        lab = Lab(pool, seeds, share, arguments.picture)
        for name in arguments.only:
            print(f"\n{EXPERIMENTS[name].__doc__}\n")
            EXPERIMENTS[name](lab)
