import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.kernel_ridge import KernelRidge

from mcr_certify import Refusal, certify, certify_noise, measure_stability
from mcr_core import MCRError

MEAN = SimpleImputer()
NAMES = list("abcdef")


def normal(rows, seed=0):
    rng = np.random.default_rng(seed)
    values = 0.6 * rng.normal(size=(rows, 1)) + 0.8 * rng.normal(size=(rows, 6))
    return pd.DataFrame(values, columns=NAMES)


def holed(frame, seed=1):
    return frame.assign(f=frame["f"].mask(np.random.default_rng(seed).random(len(frame)) < 0.3))


def visits(sizes, spread):
    """Shuffled rows, whose index is their subject."""
    rows = normal(len(sizes)).iloc[np.repeat(np.arange(len(sizes)), sizes)]
    return holed(rows + spread * normal(len(rows), 2).to_numpy()).sample(frac=1, random_state=0)


def labelled(frame, name):
    return frame.assign(**{name: frame.index})


def series(memory, rows=1000, seed=0):
    return holed(
        pd.DataFrame(lfilter([1], [1, -memory], normal(rows, seed), axis=0), columns=NAMES)
    )


def discrete(columns, levels):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(600, 1)) + 0.7 * rng.normal(size=(600, columns))
    return pd.DataFrame(np.digitize(values, np.linspace(-2, 2, levels + 1)[1:-1]))


def classes(count):
    rng = np.random.default_rng(0)
    label = np.sort(rng.integers(count, size=600))
    return (normal(600) + 3 * rng.normal(size=(count, 6))[label]).assign(label=label)


def n_held_out(frame, **settings):
    found = certify_noise(frame, MEAN, noise="worst-case", random_state=0, **settings)
    return found.constants["m"].value


@pytest.mark.parametrize(
    "frame, settings, n_subjects",
    [
        (visits([3] * 300, 0), {}, 300),
        (visits([8] * 145, 0.05), {}, 145),
        (visits([8] * 145, 0.05).sort_index(), {}, 145),
        (visits(np.arange(100) % 20 + 1, 0.05), {}, 100),
        (labelled(visits([8] * 145, 0.3), "patient_id"), {}, 145),
        (labelled(visits([8] * 145, 0.3), "patient"), {"leave": "patient"}, 145),
        (visits([8] * 145, 0.3).rename_axis("subject"), {}, 145),
        (labelled(visits([8] * 145, 0.3), "ward"), {"groups": "ward"}, 145),
        (visits([8] * 145, 0.3), {"groups": visits([8] * 145, 0.3).index}, 145),
    ],
)
def test_subjects_are_counted_and_the_bound_holds_for_new_ones(frame, settings, n_subjects):
    """A nearest neighbour restores a row whose twin it has seen, and no other."""
    found = certify_noise(frame, KNNImputer(n_neighbors=1), random_state=0, **settings)
    assert 0.75 < 2 * found.constants["m"].value / n_subjects < 1.05
    assert list(found.ranges.index) == NAMES and "new groups" in found.subject
    clean = normal(2000, 5)
    low, high, scale = found.ranges.loc["f"]
    errors = found.fill(holed(clean))["f"].clip(low, high) - clean["f"].clip(low, high)
    assert found.bound > errors.abs().mean() / scale


def test_a_model_that_learned_copies_by_heart_gets_no_credit():
    frame = normal(300).assign(y=np.random.default_rng(3).random(300) < 0.5)
    memory = KernelRidge(1e-6, kernel="rbf", gamma=5)
    found = certify(pd.concat([frame] * 4), "y", MEAN, model=memory, random_state=0)
    assert found.terms["measured risk"].value == pytest.approx(0.5, abs=0.12)
    assert found.constants["m"].value == 150
    assert "1,200 rows form 300 groups of 4, by being copies" in found.assumptions[0].text


def test_a_large_group_counts_once():
    frame = normal(1200).assign(ward=np.minimum(np.arange(1200), 200))
    frame.loc[200:, "f"] = np.nan
    for seed in range(4):
        found = certify_noise(frame, MEAN, groups="ward", random_state=seed)
        assert found.constants["c"].value <= 1 / 100


def test_groups_follow_the_rows_that_have_a_target():
    frame = labelled(visits([4] * 100, 0.3), "ward")
    frame["y"] = frame["a"].mask(frame["ward"].to_numpy() < 40)
    found = certify(frame, "y", MEAN, groups=frame["ward"], random_state=0)
    assert found.constants["m"].value == 30 and list(found.noise.ranges.index) == NAMES


def test_copies_among_the_reference_rows_do_not_lower_the_bound():
    settings = {"noise": "constant", "random_state": 0}
    once, often = (
        certify_noise(holed(normal(200)), reference=pd.concat([normal(100, 7)] * n), **settings)
        for n in (1, 4)
    )
    assert often.bound == pytest.approx(once.bound)


def test_a_few_sites_are_refused_unless_they_are_a_category():
    frame = labelled(visits([100] * 6, 1), "site_id")
    with pytest.raises(Refusal, match=r"6 groups of 100, by site_id.* --kind site_id=category"):
        n_held_out(frame)
    assert n_held_out(frame, kinds={"site_id": "category"}) == 300


def test_near_copies_that_cannot_be_told_apart_are_refused():
    with pytest.raises(Refusal, match=r"near-copies .* too close together.* --group"):
        n_held_out(visits([16] * 50, 0.2))


@pytest.mark.parametrize("memory", [0.7, 0.99, 1])
def test_a_time_series_is_refused_with_the_size_of_its_dependence(memory):
    frame = series(memory).assign(hour=np.arange(1000))
    with pytest.raises(Refusal, match=r"as in a time series.* --group") as refusal:
        certify(frame, "a", MEAN, noise="worst-case")
    stated = float(str(refusal.value).split("correlation is ")[1][:4])
    assert stated == pytest.approx(memory, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_stretches_of_a_slow_series_do_not_pass_for_groups(seed):
    with pytest.raises(Refusal, match=r"the rows are not independent\. Neighbours"):
        n_held_out(series(0.99, 600, seed))


@pytest.mark.parametrize("spelling", [None, "%Y-%m-%d", "%d/%m/%Y"])
def test_shuffling_does_not_hide_a_series_with_dates(spelling):
    days = pd.date_range("2020-01-01", periods=1000)
    frame = series(0.9).assign(when=days.strftime(spelling) if spelling else days)
    with pytest.raises(Refusal, match="in the order of when"):
        n_held_out(frame.sample(frac=1, random_state=0))


def test_stretches_must_outlast_the_dependence():
    frame = series(0.9, 4000)
    assert n_held_out(frame, groups=frame.index // 100) == 20
    with pytest.raises(Refusal, match="the groups are not independent"):
        n_held_out(frame, groups=frame.index // 3)


def test_stability_is_measured_on_any_rows():
    assert len(measure_stability(series(0.99), "a", MEAN, repeats=1, random_state=0)) == 1


X = np.sort(np.random.default_rng(0).random(600))
INDEPENDENT = {
    "small": normal(24),
    "small and sorted": normal(60).sort_values("a"),
    "many gaps": normal(600).mask(np.random.default_rng(1).random((600, 6)) < 0.4),
    "rounded": normal(600)[["a", "b"]].round(1),
    "rows of zeros": normal(600).abs().mul(np.random.default_rng(1).random(600) > 0.3, axis=0),
    "few levels": discrete(4, 3),
    "binary": discrete(20, 2),
    "redundant columns": pd.DataFrame(np.tile(discrete(10, 5), 2)),
    "discrete and sorted": discrete(6, 4).sort_values(list(range(6))),
    "sorted": holed(normal(600)).sort_values("f", ascending=False),
    "sorted by two keys": normal(600).round({"a": 0}).sort_values(["a", "b"]),
    "sorted by a lost key": normal(600).iloc[normal(600).sum(axis=1).argsort()],
    "sorted on a curve": pd.DataFrame({"x": X, "square": X**2, "wave": np.sin(6 * X)}),
    "sorted by label": classes(10),
    "sorted by a named label": classes(10).replace({"label": dict(enumerate("qwertyuiop"))}),
    "chance identifier": normal(600).assign(form_id=np.arange(600) % 200),
    "school subjects": classes(2).assign(subject=lambda x: np.where(x["label"], "art", "maths")),
    "dated": normal(600).assign(day=pd.Timestamp(0) + pd.to_timedelta(np.arange(600) % 9, "D")),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_neither_refused_nor_grouped(name):
    assert n_held_out(INDEPENDENT[name]) == len(INDEPENDENT[name]) / 2


def test_neither_the_target_nor_a_column_left_alone_is_held_against_the_rows():
    frame = classes(2).rename(columns={"label": "class_id"})
    frame = frame.assign(balance=normal(600, 4)["a"].cumsum(), ratio=[np.inf, 1, 2] * 200)
    found = certify(frame, "class_id", MEAN, leave=["balance", "ratio"], random_state=0)
    assert found.constants["m"].value == 300


@pytest.mark.parametrize("name", ["PimaIndiansDiabetes", "german", "worldcup", "yeast"])
def test_real_samples_pass_and_their_copies_are_found(real_data, name):
    frame = pd.read_csv(real_data / f"ranking/{name}.csv.gz")[:500]
    assert n_held_out(frame) == n_held_out(frame.sort_values(frame.columns[-1])) == 250
    assert n_held_out(pd.concat([frame] * 2)) == pytest.approx(250, abs=10)


def test_gaps_in_rows_with_another_correlation_are_refused():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 1)) + 0.3 * rng.normal(size=(600, 3)))
    lacks = rng.random(600) < 0.3
    frame.loc[lacks, 0] *= -1
    frame.loc[lacks, 2] = np.nan
    with pytest.raises(Refusal, match="lack 2 differ from the others in how 0 goes with 1"):
        certify_noise(frame, MEAN)


def test_gaps_that_go_with_subjects_are_tested_on_subjects():
    """On rows, the chance differences between 30 subjects would look significant."""
    frame = labelled(visits([40] * 30, 0.3).fillna(0), "patient_id")
    frame["f"] = frame["f"].mask(frame["patient_id"] % 3 == 0)
    assert certify_noise(frame, MEAN, random_state=0).constants["m"].value == 15


@pytest.mark.parametrize(
    "groups, message",
    [
        ("ward", "no column 'ward'"),
        ([1, 2], "one label for each of 100 rows"),
        ([None, *range(99)], "no group for 1 row"),
        ([0, 1] * 50, "2 groups of 50.* Give more groups"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(MCRError, match=message):
        n_held_out(normal(100), groups=groups)


def test_the_command_takes_a_group(mcr, tmp_path):
    labelled(visits([4] * 60, 0.5), "ward").to_csv(tmp_path / "in.csv", index=False)
    command = "certify", tmp_path / "in.csv", "--target", "a", "--imputer", "constant"
    status, printed = mcr(*command, "--group", "ward", "--stability")
    assert status == 0 and "240 rows form 60 groups of 4, by ward" in " ".join(printed.split())
