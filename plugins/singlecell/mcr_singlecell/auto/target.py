"""The target as a few codes, which the blend predicts, and faint slopes, which are linear.

    values = codes @ loadings + depth * inputs @ slopes + noise

The first code is the cell's depth, and its loadings are the features' means. Everything works on
the sparse matrix, so the number of features costs little.
"""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

MAX_CODES, DENSE_VALUES = 32, 40_000_000
SPECTRUM, CLEAR = 64, 2.0  # a code has CLEAR times the variance of component number SPECTRUM
GROUP = 2000  # features of like abundance that are shrunk together


def reduce(values: sparse.csr_array, continuous: bool, rng: np.random.Generator) -> np.ndarray:
    """The codes, as (cells, k). A small panel is its own code. Continuous values have no depth."""
    cells, features = values.shape
    if features <= MAX_CODES:
        return values.toarray().astype(float)
    totals = np.ones(cells) if continuous else values.sum(axis=1, dtype=float)
    depth, mean = totals / totals.mean(), values.sum(axis=0, dtype=float) / cells
    variance = (values.astype(float).power(2).sum(axis=0) / cells - mean**2).clip(0)
    top = np.argsort(-variance, kind="stable")[: DENSE_VALUES // cells]
    root = np.sqrt(depth)[:, None]
    rest = values[:, top].toarray() - np.outer(depth.astype("f4"), mean[top].astype("f4"))
    rest /= root
    # Rare counts are mostly noise, but a small continuous feature may just be in other units.
    rest /= np.sqrt(variance[top] + variance[top].mean() * (not continuous) + 1e-12)
    left, strengths, _ = randomized_svd(
        rest, min(SPECTRUM, min(rest.shape) // 2), random_state=int(rng.integers(2**31))
    )
    left = left[:, strengths**2 > CLEAR * strengths[-1] ** 2 + 1e-6][:, : MAX_CODES - 1]
    return np.c_[depth, left * root]


def fit_loadings(values: sparse.csr_array, codes: np.ndarray, peaks: bool) -> np.ndarray:
    """(k, features), by least squares in which a cell's noise grows with its depth."""
    if values.shape[1] <= MAX_CODES:
        return np.eye(values.shape[1])
    depth, root = codes[:, 0], np.sqrt(codes[:, :1])
    mean = values.sum(axis=0, dtype=float) / depth.sum()
    solver = np.linalg.pinv(codes[:, 1:] / root) / root.T
    loadings = solver @ values - np.outer(solver @ depth, mean)
    return np.vstack([shrunk_rates(mean, len(codes)) if peaks else mean, loadings])


def shrunk_rates(rates: np.ndarray, cells: int) -> np.ndarray:
    """Move each peak's rate towards the mean rate, by the part of their spread that is chance.

    So a peak that these cells never showed open keeps a probability above 0.
    """
    chance = np.mean(rates * (1 - rates)) / cells
    return rates + min(chance / max(rates.var(), 1e-300), 1) * (rates.mean() - rates)


def residual_slopes(
    values: sparse.csr_array, codes: np.ndarray, loadings: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    """Slopes (inputs, features) for what the codes leave, by least squares and then `denoise`."""
    root = np.sqrt(codes[:, :1])
    left, strengths, right = np.linalg.svd(inputs * root, full_matrices=False)
    rank = int((strengths > 1e-6 * strengths[0]).sum())
    left, strengths, right = left[:, :rank], strengths[:rank], right[:rank]
    weighted, codes = sparse.csr_array(values * (1 / root)), codes / root
    fitted = left.T @ weighted - (left.T @ codes) @ loadings
    explained = loadings * (2 * (codes.T @ weighted) - codes.T @ codes @ loadings)
    noise = (weighted.power(2).sum(axis=0) - explained.sum(axis=0)) / len(codes)
    noise = np.sqrt(noise.clip(1e-12))
    order = np.argsort(loadings[0], kind="stable")
    for group in np.array_split(order, max(len(order) // GROUP, 1)):
        fitted[:, group] = denoise(fitted[:, group] / noise[group]) * noise[group]
    return right.T / strengths @ fitted


def denoise(matrix: np.ndarray) -> np.ndarray:
    """The best estimate of a low-rank matrix under noise of variance 1 (Gavish and Donoho).

    A slope is far too noisy to use alone, but thousands of features share a few patterns.
    """
    ratio = matrix.shape[0] / matrix.shape[1]
    spectrum, axes = np.linalg.eigh(matrix @ matrix.T / matrix.shape[1])
    clear = spectrum > (1 + np.sqrt(ratio)) ** 2
    spectrum, axes = spectrum[clear], axes[:, clear]
    kept = np.sqrt((spectrum - ratio - 1) ** 2 - 4 * ratio) / spectrum
    return (axes * kept) @ (axes.T @ matrix)
