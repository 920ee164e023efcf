"""Formulas as published, for redrawing the paper's figures.

They are from Campagner, "Missing but not Missed: On Learnability Under Imputation", and keep its
symbols. None of them is a certified bound, and no certificate uses them.
docs/certify-proofs.md says why.
"""

import math

import numpy as np

__all__ = ["corollary_3_rate", "corollary_4", "equation_7", "theorem_3"]


def theorem_3(variances: np.ndarray, offsets: np.ndarray | float = 0.0) -> float:
    """Tr Sigma + |v - mu|, for constant fills. False: it compares a distance with a variance.

    Parameters
    ----------
    variances, offsets : ndarray
        Each column's variance, and its fill less its mean.

    Examples
    --------
    >>> theorem_3(np.array([0.01]))  # x = +-0.1 with half missing has a noise of 0.05
    0.01
    """
    return float(np.sum(variances) + np.linalg.norm(offsets))


def equation_7(
    *,
    m: int,
    epsilon: float,
    steps: int,
    b: float,
    B: float,
    H: float,
    L: float,
    M_g: float,
    M_r: float,
    mu: float,
    delta: float = 0.05,
) -> float:
    """The noise term of gradient descent. It rests on an assumption that cannot be tested.

    Parameters
    ----------
    m, steps : int
        The numbers of rows and of gradient steps.
    epsilon, delta : float
        The imputation noise, and the chance of failure.
    b, B, H, L, M_g, M_r, mu : float
        The paper's constants, under its own symbols.

    Examples
    --------
    >>> round(equation_7(m=800, epsilon=0.5, steps=1000, b=1, B=1, H=1, L=1, M_g=2, M_r=2, mu=2), 2)
    0.21
    """
    psi = H * L * (epsilon + 2 * B * math.sqrt(math.log(2 / delta) / (2 * m)) + delta * B)
    return b * (1 - 1 / (2 * (B**2 * M_g + 2 * M_r))) ** steps + psi**2 / mu


def corollary_4(
    *,
    m: int,
    known: int,
    epsilon: float,
    steps: int,
    b: float,
    B: float,
    H: float,
    L: float,
    M: float,
    penalty: float,
    delta: float = 0.05,
) -> float:
    """The whole gap of gradient descent on constant fills. Unlike Eq. 7, it does not square psi.

    Parameters
    ----------
    m, known, steps : int
        The numbers of rows, of known values in the emptiest column, and of gradient steps.
    epsilon, delta : float
        The result of `theorem_3`, and the chance of failure.
    b, B, H, L, M, penalty : float
        The paper's constants, under its own symbols; `penalty` is lambda.

    Examples
    --------
    >>> constants = {"b": 1, "B": 1, "H": 1, "L": 1, "M": 2, "penalty": 2}
    >>> round(corollary_4(m=800, known=640, epsilon=0.5, steps=1000, **constants), 2)
    1.48
    """
    ceiling = b + penalty * H**2 / 2
    psi = H * L * (epsilon + 2 * B * math.sqrt(math.log(4 / delta) / (2 * m)) + delta * B / 2)
    return (
        2 * B * max(H * L, penalty * H**2) / math.sqrt(known)
        + 4 * ceiling * math.sqrt(2 * math.log(8 / delta) / known)
        + ceiling * (1 - 1 / (2 * (B**2 * M + penalty))) ** steps
        + psi / penalty
    )


def corollary_3_rate(
    *, known: int, columns: int, trees: int, depth: int, B: float, b: float
) -> float:
    """How one column's complexity term shrinks for tree ensembles, up to an unstated constant.

    Only ratios of its values mean anything. The logarithm of B r is kept from falling below 1.

    Parameters
    ----------
    known, columns : int
        The numbers of known values in the column, and of columns.
    trees, depth : int
        The size of the ensemble, r, and the depth of each tree.
    B, b : float
        The paper's constants, under its own symbols.

    Examples
    --------
    >>> forest = {"columns": 10, "trees": 100, "depth": 3, "B": 1, "b": 1}
    >>> corollary_3_rate(known=400, **forest) / corollary_3_rate(known=100, **forest)
    0.5
    """
    nodes = 2 ** (depth + 1)
    logs = math.log(columns * nodes) * max(math.log(B * trees), 1)
    return b * math.sqrt(trees * nodes * logs / known)
