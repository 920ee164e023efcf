"""The mathematics and the file formats behind a reference, against independent answers."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

from mcr_core import MCRError
from mcr_singlecell.reference.annotation import link_peaks
from mcr_singlecell.reference.regression import DirectionRidge

PEAKS = pd.Index(["chr1:8100-8200", "chr1_7000_7900", "chr1:21500-21600", "chr2-10500-10600", "x"])
#: Up lies on the forward strand from 10,000 to 11,000, and Down on the other to 20,000.
ANNOTATIONS = {
    "genes.bed": "track name=genes\nchr1\t10000\t10200\tUp\t0\t+\nchr1\t10500\t11000\tUp\t0\t+\n"
    "chr1 19000 20000 Down 0 -\r\n\n",
    "genes.gtf.gz": '#!genome\n1\tx\texon\t10001\t11000\t.\t+\t.\tgene_id "G1"; gene_name "Up";\n'
    '1\tx\tgene\t19001\t20000\t.\t-\t.\tgene_id "Down";\n',
    "genes.gff3": "##gff-version 3\nchr1\tx\tgene\t10001\t11000\t.\t+\t.\tID=gene:G1;Name=Up\n"
    "chr1\tx\tmRNA\t10001\t11000\t.\t+\t.\tID=t1;Name=Up-201\n"
    "chr1\tx\tgene\t19001\t20000\t.\t-\t.\tID=g2;gene_name=Down\n",
}


@pytest.mark.parametrize("name", ANNOTATIONS)
def test_a_peak_counts_for_a_gene_within_2000_bases_upstream(name, tmp_path):
    text = ANNOTATIONS[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    var, links = link_peaks(PEAKS, tmp_path / name)
    table = pd.DataFrame(links.toarray(), columns=var.index)
    assert sorted(table) == ["Down", "Up"]
    assert_array_equal(table[["Up", "Down"]].T, [[1, 0, 0, 0, 0], [0, 0, 1, 0, 0]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("genes.bed", "chr9\t1\t2\tA", "No peak overlaps.*'chr9'"),
        ("genes.bed", "chr1\t10000\t11000", "names no gene"),
        ("genes.gtf", "a,b\n1,2", "Cannot read.*GTF"),
        ("genes.gtf", "", "Cannot read.*GTF"),
    ],
)
def test_a_wrong_annotation_is_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(MCRError, match=message):
        link_peaks(PEAKS, tmp_path / name)


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    points = normalize(rng.normal(size=(120, 8))).astype(np.float32)
    values = np.sin(2 * points @ rng.normal(size=(8, 5))) + rng.normal(0, 0.2, (120, 5))
    return points, values.astype(np.float32), rng.uniform(0.5, 2, 120)


def kernel_ridge(points, values, weights, new, penalty):
    """The exact solution, with an intercept that has no penalty."""
    count = len(points)
    system = np.block(
        [
            [rbf_kernel(points, gamma=1) + np.diag(penalty / weights), np.ones((count, 1))],
            [np.ones((1, count)), np.zeros((1, 1))],
        ]
    )
    solution = np.linalg.solve(system, np.r_[values, np.zeros((1, values.shape[1]))])
    return rbf_kernel(new, points, gamma=1) @ solution[:-1] + solution[-1]


def test_the_regression_is_weighted_kernel_ridge_and_its_leverages_leave_one_out(problem):
    points, values, weights = problem
    weights = weights / weights.mean()
    model = DirectionRidge(penalties=[1])
    leverages = model.fit_with_leverages(points, sparse.csr_array(values), weights)
    fills = model.predict(points)
    assert_allclose(fills, kernel_ridge(points, values, weights, points, 1), atol=2e-3)
    left_out = kernel_ridge(points[1:], values[1:], weights[1:], points[:1], 1)
    assert_allclose(
        (fills[:1] - leverages[0] * values[:1]) / (1 - leverages[0]), left_out, atol=2e-3
    )


def test_its_correlations_are_those_of_leaving_one_out(problem):
    points, values, _ = problem
    model = DirectionRidge(penalties=[1])
    leverages = model.fit_with_leverages(points, sparse.csr_array(values), np.ones(120))[:, None]
    misses = (values - model.predict(points)) / (1 - leverages)
    explained = 1 - np.mean(misses**2, axis=0) / values.var(axis=0)
    assert_allclose(model.correlations_**2, explained.clip(0), atol=0.02)


def test_codes_lose_nothing_of_features_whose_rank_they_reach(problem):
    points, values, weights = problem
    wide = sparse.csr_array(values @ np.random.default_rng(1).random((5, 40), np.float32))
    exact = DirectionRidge().fit(points, wide, weights)
    reduced = DirectionRidge(max_codes=5).fit(points, wide, weights)
    assert reduced.encode(points).shape == (120, 5)
    assert_allclose(reduced.predict(points), exact.predict(points), atol=1e-3)
