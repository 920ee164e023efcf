"""The target as a few codes, which the blend predicts, and faint slopes, which are linear.

    values = codes @ loadings + depth * inputs @ slopes + noise

The first code is the cell's depth, and its loadings are the features' means. Everything works on
the sparse matrix, so the number of features costs little.
"""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

#: A target with no more features is not reduced: each feature is a code.
MAX_CODES = 32


def reduce(
    values: sparse.csr_array,
    continuous: bool,
    rng: np.random.Generator,
    *,
    n_components: int = 64,
    min_variance_ratio: float = 2.0,
    max_dense_values: int = 40_000_000,
) -> np.ndarray:
    """The codes, as (cells, codes): the depth, and the principal components of what it leaves.

    Parameters
    ----------
    values : sparse array of shape (cells, features)
        On the scored scale.
    continuous : bool
        If True, every cell has a depth of 1.
    rng : Generator
    n_components, min_variance_ratio : int, float
        So many components are computed. The last is taken as noise, and a code must have this many
        times its variance.
    max_dense_values : int
        Only as many of the most variable features are used as fit in a dense matrix of this size.
    """
    n_cells, n_features = values.shape
    if n_features <= MAX_CODES:
        return values.toarray().astype(float)
    totals = np.ones(n_cells) if continuous else values.sum(axis=1, dtype=float)
    depth = totals / totals.mean()
    mean = values.sum(axis=0, dtype=float) / n_cells
    variance = (values.astype(float).power(2).sum(axis=0) / n_cells - mean**2).clip(0)
    top = np.argsort(-variance, kind="stable")[: max_dense_values // n_cells]

    root_depth = np.sqrt(depth)[:, None]
    residuals = values[:, top].toarray() - np.outer(depth.astype("f4"), mean[top].astype("f4"))
    residuals /= root_depth
    # Rare counts are mostly noise, but a small continuous feature may just be in other units.
    added_variance = 0 if continuous else variance[top].mean()
    residuals /= np.sqrt(variance[top] + added_variance + 1e-12)
    rank = min(n_components, min(residuals.shape) // 2)
    scores, singular_values, _ = randomized_svd(
        residuals, rank, random_state=int(rng.integers(2**31))
    )
    is_signal = singular_values**2 > min_variance_ratio * singular_values[-1] ** 2 + 1e-6
    return np.c_[depth, scores[:, is_signal][:, : MAX_CODES - 1] * root_depth]


def fit_loadings(values: sparse.csr_array, codes: np.ndarray, peaks: bool) -> np.ndarray:
    """(codes, features), by least squares in which a cell's variance grows with its depth."""
    if values.shape[1] <= MAX_CODES:
        return np.eye(values.shape[1])
    depth = codes[:, 0]
    root_depth = np.sqrt(codes[:, :1])
    mean = values.sum(axis=0, dtype=float) / depth.sum()
    solver = np.linalg.pinv(codes[:, 1:] / root_depth) / root_depth.T
    loadings = solver @ values - np.outer(solver @ depth, mean)
    return np.vstack([shrunk_rates(mean, len(codes)) if peaks else mean, loadings])


def shrunk_rates(rates: np.ndarray, n_cells: int) -> np.ndarray:
    """Move each peak's rate towards the mean rate, by the part of their variance that is chance.

    This is empirical Bayes. A peak that these cells never showed open keeps a probability above 0.
    """
    sampling_variance = np.mean(rates * (1 - rates)) / n_cells
    shrinkage = min(sampling_variance / max(rates.var(), 1e-300), 1)
    return rates + shrinkage * (rates.mean() - rates)


def residual_slopes(
    values: sparse.csr_array,
    codes: np.ndarray,
    loadings: np.ndarray,
    inputs: np.ndarray,
    *,
    group_size: int = 2000,
) -> np.ndarray:
    """Slopes (inputs, features) for what the codes leave, by ridge regression with `denoise`.

    The inputs must be standardised. Features of like abundance are denoised together, in groups of
    about `group_size`.
    """
    root_depth = np.sqrt(codes[:, :1])
    basis, singular_values, rotation = np.linalg.svd(inputs * root_depth, full_matrices=False)
    rank = int((singular_values > 1e-6 * singular_values[0]).sum())
    basis = basis[:, :rank]
    weighted_values = sparse.csr_array(values * (1 / root_depth))
    weighted_codes = codes / root_depth

    # The residuals would be dense, so their projections and their variances come from products.
    projections = basis.T @ weighted_values - (basis.T @ weighted_codes) @ loadings
    cross_products = weighted_codes.T @ weighted_values
    explained = loadings * (2 * cross_products - weighted_codes.T @ weighted_codes @ loadings)
    variances = (weighted_values.power(2).sum(axis=0) - explained.sum(axis=0)) / len(codes)
    noise = np.sqrt(variances.clip(1e-12))

    by_abundance = np.argsort(loadings[0], kind="stable")
    for group in np.array_split(by_abundance, max(len(by_abundance) // group_size, 1)):
        projections[:, group] = denoise(projections[:, group] / noise[group]) * noise[group]
    # With few cells, some directions hardly vary in them, and least squares would give those huge
    # slopes. This penalty is of a prior in which the inputs explain as much as they leave.
    singular_values = singular_values[:rank]
    inverses = singular_values / (singular_values**2 + inputs.shape[1])
    return rotation[:rank].T * inverses @ projections


def denoise(matrix: np.ndarray) -> np.ndarray:
    """Estimate a wide matrix of low rank under noise of variance 1.

    This is the optimal shrinkage of singular values for squared error (Gavish and Donoho, 2017).
    A slope is far too noisy to use alone, but thousands of features share a few patterns.
    """
    aspect = matrix.shape[0] / matrix.shape[1]
    eigenvalues, axes = np.linalg.eigh(matrix @ matrix.T / matrix.shape[1])
    is_signal = eigenvalues > (1 + np.sqrt(aspect)) ** 2  # the largest that noise alone gives
    eigenvalues = eigenvalues[is_signal]
    axes = axes[:, is_signal]
    shrinkage = np.sqrt((eigenvalues - aspect - 1) ** 2 - 4 * aspect) / eigenvalues
    return (axes * shrinkage) @ (axes.T @ matrix)
