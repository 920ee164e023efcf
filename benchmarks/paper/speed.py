"""Our training beside Algorithm 1 as a plain loop: the time of a step, and the time to its best.

python benchmarks/paper/speed.py [--seeds 3]

Times are CPU seconds on one thread, so other work on the machine hardly moves their ratios.
"""

import argparse
import time
from collections import deque
from itertools import islice

import numpy as np
import torch

from algorithm1 import BATCH_SIZE, PREDICTOR_RATE, WEIGHT, algorithm1
from mcr_core import ArraySource, MCRImputer, Trainer, create, torch_seed
from problem import CRITIC_WIDTHS, INPUTS, SCALES, PaperPredictor, Problem, rmse, with_gaps

# A step's time is the median of several rounds.
ROUNDS = 7
TIMED_STEPS = 300
# The plain loop runs for the paper's epochs, and is scored at intervals.
EPOCHS = 4000
SCORE_EVERY = 10


def step_seconds(problem: Problem, bfloat16: bool | None) -> float:
    """The plain loop's if `bfloat16` is None. Both include their set-up."""
    started = time.process_time()
    if bfloat16 is None:
        deque(islice(algorithm1(problem.complete, problem.incomplete), TIMED_STEPS), maxlen=0)
    else:
        critic = create("critic", "mlp", hidden=CRITIC_WIDTHS)
        Trainer(
            PaperPredictor(),
            create("discrepancy", "wasserstein", critic=critic, mixed_precision=bfloat16),
            "budget",
            weight=WEIGHT,
            max_steps=TIMED_STEPS,
            batch_size=BATCH_SIZE,
            learning_rate=PREDICTOR_RATE,
            device="cpu",
            progress=False,
        ).fit(ArraySource(problem.table))
    return (time.process_time() - started) / TIMED_STEPS


def plain_best(problem: Problem) -> tuple[float, float]:
    """The loop's lowest test RMSE, and the seconds of training until then."""
    steps = algorithm1(problem.complete, problem.incomplete)
    seconds = 0.0
    scores = []
    for _ in range(EPOCHS // SCORE_EVERY):
        started = time.process_time()
        *_, predictor = islice(steps, SCORE_EVERY)
        seconds += time.process_time() - started
        with torch.no_grad():
            scores.append((rmse(predictor.eval()(problem.test[:, :INPUTS]), problem.test), seconds))
    return min(scores)


def seconds_to(error: float, problem: Problem, seed: int) -> float:
    """The whole fit of the shortest default MCRImputer that is as good on the test rows."""
    for steps in (5, 10, 15, 20, 30, 40, 60, 80, 120, 160, 240, 480):
        started = time.process_time()
        imputer = MCRImputer(max_steps=steps, progress=False, random_state=seed).fit(problem.table)
        seconds = time.process_time() - started
        filled = torch.from_numpy(imputer.transform(with_gaps(problem.test).numpy()))
        if rmse(filled[:, INPUTS:], problem.test) <= error:
            return seconds
    return np.inf


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    torch.set_num_threads(1)
    seeds = range(parser.parse_args().seeds)
    problem = Problem.generate(0, "unscaled")
    kinds = {"plain loop": None, "ours in float32": False, "ours": True}
    rounds = [[step_seconds(problem, kind) for kind in kinds.values()] for _ in range(ROUNDS)]
    medians = np.median(rounds, axis=0)
    for name, seconds in zip(kinds, medians, strict=True):
        print(f"{name}: {1000 * seconds:.2f} ms a step, {medians[0] / seconds:.2f} times as fast")
    print("| targets | seed | the loop's best RMSE | its seconds | ours | ratio |")
    for scale in SCALES:
        for seed in seeds:
            problem = Problem.generate(seed, scale)
            # The problem's own seed would start the loop at the true first layer.
            with torch_seed(seed + 1000):
                error, theirs = plain_best(problem)
            ours = seconds_to(error, problem, seed)
            times = f"{theirs:.2f} | {ours:.2f} | {theirs / ours:.1f}"
            print(f"| {scale} | {seed} | {error:.3f} | {times} |", flush=True)
