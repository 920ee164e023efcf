"""The ways to hold rows out other than at random. Each gives every row a label."""

import warnings

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors

#: What reports call them.
NEIGHBOURS = "copies and neighbours"
STRETCHES = "stretches of the file"
CLUSTERS = "clusters"


def neighbourhoods(points: np.ndarray, radius: float, *, max_links: int = 10) -> np.ndarray:
    """Single linkage: rows share a label if a chain of steps within `radius` joins them.

    The radius is a root mean square over the columns.

    >>> neighbourhoods(np.array([[0.0], [5.0], [0.1], [0.2], [5.0]]), radius=0.15).tolist()
    [0, 1, 0, 0, 1]
    """
    # Exact copies would use up a row's links among themselves.
    distinct, place = np.unique(points, axis=0, return_inverse=True)
    search = NearestNeighbors(n_neighbors=min(max_links + 1, len(distinct))).fit(distinct)
    distances, others = search.kneighbors(distinct)
    row, rank = np.nonzero(distances < radius * np.sqrt(points.shape[1]))
    return _components(row, others[row, rank], len(distinct))[place.ravel()]


def stretches(positions: np.ndarray, count: int) -> np.ndarray:
    """Equally many consecutive rows share each label. Rows at one position stay together.

    >>> stretches(np.array([10, 30, 20, 40]), count=2).tolist()
    [0, 1, 0, 1]
    """
    return np.searchsorted(np.sort(positions), positions) * count // len(positions)


def clusters(points: np.ndarray, count: int) -> np.ndarray:
    """The labels of k-means."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # of fewer distinct rows than clusters
        return KMeans(min(count, len(points)), n_init=1, random_state=0).fit_predict(points)


def merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The finest labels that keep together whatever either labelling does. Both count from 0.

    >>> merged(np.array([0, 0, 1, 2]), np.array([0, 1, 1, 2])).tolist()
    [0, 0, 0, 1]
    """
    offset = first.max() + 1
    labels = _components(first, offset + second, offset + second.max() + 1)[first]
    return np.unique(labels, return_inverse=True)[1]


def unit_means(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Each row gets the mean of its unit, so that no way of holding out splits a unit."""
    _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(sums, unit, values)
    return (sums.T / sizes).T[unit]


def _components(first: np.ndarray, second: np.ndarray, n_nodes: int) -> np.ndarray:
    links = coo_array((np.ones(len(first)), (first, second)), (n_nodes, n_nodes))
    return connected_components(links, directed=False)[1]
