import numpy as np
import pytest
import xarray as xr

from mcr_core import MCRError, MCRWarning, load
from mcr_grid import GridImputer, tiling


def rmse(filled, truth, cloudy):
    return float(np.sqrt(((filled - truth).where(cloudy.isnull()) ** 2).mean()))


def test_clouds_are_filled_land_is_not_and_all_else_is_kept(model, truth, cloudy):
    data = cloudy.copy()
    data.encoding = {"zlib": True}
    filled = model.transform(data)
    xr.testing.assert_identical(filled.where(cloudy.notnull()), cloudy)
    xr.testing.assert_identical(data, cloudy)
    assert filled.encoding == {"zlib": True} and filled.isnull().equals(truth.isnull())
    assert "Left empty: 160 cells" in model.summary()
    in_time = cloudy.interpolate_na("time")
    ratio = rmse(filled, truth, cloudy) / rmse(in_time, truth, cloudy)
    assert ratio < 1 and ratio == pytest.approx(model.report_.relative_error, abs=0.15)


def test_stated_errors_and_limits_are_true_and_grow_into_a_cloud(quick, sea):
    truth, cloudy = sea((24, 60, 60), seed=1)
    model = quick(cloudy)
    is_gap = cloudy.isnull() & truth.notnull()
    error = rmse(model.transform(cloudy), truth, cloudy)
    errors = model.predict_error(cloudy)
    assert model.errors_.loc["sst", "error"] == pytest.approx(error, rel=0.2)
    assert rmse(errors, 0, cloudy) == pytest.approx(error, rel=0.2)
    assert (errors.where(cloudy.notnull()) == 0).sum() == cloudy.count()
    is_deep = cloudy.isnull().rolling(lat=5, lon=5, center=True).min() == 1
    assert errors.where(is_deep).mean() > 1.5 * errors.where(is_gap & ~is_deep).mean()
    lower, upper = model.predict_interval(cloudy)
    assert 0.86 < ((lower <= truth) & (truth <= upper)).where(is_gap).mean() < 0.94

    def means(grid):
        return grid.where(is_gap).coarsen(lat=30, lon=30).mean().to_numpy().ravel()

    drawn = [means(draw) for draw in model.sample(cloudy, 39)]
    low, high = np.quantile(drawn, [0.05, 0.95], axis=0, method="weibull")
    assert 0.8 < np.mean((low <= means(truth)) & (means(truth) <= high), where=low < high) < 0.98


def test_the_order_of_dimensions_and_of_dates_changes_nothing(model, cloudy):
    shuffled = cloudy.isel(time=np.random.default_rng(0).permutation(12)).transpose(
        "lon", "time", "lat"
    )
    filled = model.transform(shuffled)
    assert filled.dims == shuffled.dims and filled["time"].equals(shuffled["time"])
    xr.testing.assert_allclose(
        filled.sortby("time").transpose(*cloudy.dims), model.transform(cloudy)
    )


def test_a_region_says_where_to_fill_whichever_way_it_runs(quick, cloudy):
    region = ((cloudy["lat"] > 35) & (cloudy["lon"] < -1)).isel(lat=slice(None, None, -1))
    filled = quick(cloudy, region).transform(cloudy)
    assert filled.notnull().equals(cloudy.notnull() | region.reindex_like(cloudy))
    with pytest.raises(MCRError, match="not those of the grid"):
        quick(cloudy, region.assign_coords(lat=region["lat"] + 20))
    with pytest.raises(MCRError, match="region must be"):
        quick(cloudy, region.rename(lat="depth"))


def test_one_date_needs_a_region(quick, truth, cloudy):
    with pytest.raises(MCRError, match="cannot be told from land"):
        quick(cloudy[0])
    filled = quick(cloudy[0], truth[0].notnull()).transform(cloudy[0])
    assert filled.isnull().equals(truth[0].isnull())
    assert rmse(filled, truth[0], cloudy[0]) < 0.7 * truth[0].std()


def test_variables_and_depths_inform_each_other(quick, model, truth, cloudy):
    depths = xr.concat([cloudy, 2 * truth + 1], "depth").astype(np.float32)
    dataset = xr.Dataset(
        {"sst": cloudy, "radar": -truth, "height": truth[0], "flag": cloudy.isnull()}
    )
    alone = rmse(model.transform(cloudy), truth, cloudy)
    filled = quick(dataset).transform(dataset)
    xr.testing.assert_identical(filled.drop_vars("sst"), dataset.drop_vars("sst"))
    assert rmse(filled["sst"], truth, cloudy) < 0.3 * alone
    filled = quick(depths).transform(depths)
    assert filled.dtype == np.float32 and rmse(filled[0], truth, cloudy) < 0.3 * alone


def test_a_variable_under_the_same_clouds_does_no_harm(quick, model, truth, cloudy):
    dataset = xr.Dataset({"sst": cloudy, "skin": cloudy + 0.2})
    filled = quick(dataset).transform(dataset)["sst"]
    assert rmse(filled, truth, cloudy) < 1.03 * rmse(model.transform(cloudy), truth, cloudy)


def test_a_date_that_is_all_cloud_and_a_grid_without_gaps(quick, model, truth, cloudy):
    lost = cloudy.where(cloudy["time"] != cloudy["time"][5])
    assert rmse(model.transform(lost)[5], truth[5], lost[5]) < 0.6 * truth[5].std()
    learned = quick(truth)
    xr.testing.assert_identical(learned.transform(truth), truth)
    assert rmse(learned.transform(cloudy), truth, cloudy) < 0.4


def test_fills_keep_to_what_the_file_can_hold_and_rain_is_never_negative(quick, cloudy):
    rain = (cloudy - 15).clip(0, 1.5)
    rain.attrs["valid_range"] = np.int16([-500, 150])
    rain.encoding = {"dtype": np.dtype("int16"), "scale_factor": 0.01, "_FillValue": -32768}
    model = quick(rain)
    for result in [*model.predict_interval(rain), *model.sample(rain, 1)]:
        assert result.min() >= 0 and result.max() <= 1.5


def test_a_far_outlier_is_kept_and_spoils_nothing(quick, model, truth, cloudy):
    spiked = cloudy.copy()
    spiked[3, 10, 10] = 5000
    fitted = quick(spiked)
    filled = fitted.transform(spiked)
    assert filled[3, 10, 10] == 5000 and "such as 5000" in fitted.summary()
    assert rmse(filled, truth, spiked) < 1.1 * rmse(model.transform(cloudy), truth, cloudy)


def test_a_constant_grid_is_filled_with_its_value(quick, cloudy):
    constant = 0 * cloudy + 3
    assert float(abs(quick(constant).transform(constant) - 3).max()) < 1e-4


def test_windows_leave_no_seam_and_parts_and_dask_change_nothing(quick, sea, monkeypatch):
    truth, cloudy = sea((20, 100, 120))
    cloudy[7, 20:90, 20:110] = np.nan
    model = quick(cloudy)
    whole = model.transform(cloudy)
    monkeypatch.setattr(tiling, "WINDOW_CELLS", 1)
    monkeypatch.setattr(tiling, "WINDOW_DATES", 1)
    tiled = model.transform(cloudy)
    assert rmse(tiled, truth, cloudy) < 1.1 * rmse(whole, truth, cloudy)
    jumps = abs((tiled - whole)[7].diff("lon")).mean("lat")
    core = tiling.Tiling.of((1, *cloudy.shape)).core[2]
    assert core < 60 and jumps[core - 1] < 2 * jumps[25:105].median()

    [draw] = model.sample(cloudy, 1)
    monkeypatch.setattr(tiling, "PART_VALUES", 1)
    lazy = cloudy.chunk(time=3, lon=50)
    for result, expected in (model.transform(lazy), tiled), (model.sample(lazy, 1)[0], draw):
        assert result.chunks
        xr.testing.assert_allclose(result.compute(), expected)


def test_a_fit_to_dask_is_the_same(quick, model, cloudy):
    assert quick(cloudy.chunk(time=2)).summary() == model.summary()


def test_a_saved_model_leaves_its_mask_behind_and_checks_new_data(quick, truth, cloudy, tmp_path):
    model = quick(cloudy, truth[0].notnull())
    model.save(tmp_path / "model.mcr")
    loaded = load(tmp_path / "model.mcr")
    assert loaded.region is None and model.region is not None
    xr.testing.assert_allclose(loaded.transform(cloudy), model.transform(cloudy))
    with pytest.warns(MCRWarning, match="far fewer dates"):
        loaded.transform(cloudy[:3])
    with pytest.raises(MCRError, match="Check their units"):
        loaded.transform(cloudy + 273.15)
    with pytest.raises(MCRError, match="has the layers"):
        loaded.transform(cloudy.expand_dims(depth=2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda grid: grid.to_numpy(), "not a ndarray"),
        (lambda grid: grid.isel(lat=0), "known to be y and x"),
        (lambda grid: grid.rename(lat="a", lon="b"), "known to be y and x"),
        (lambda grid: grid.notnull(), "floating-point"),
        (lambda grid: grid * np.nan, "no valid value"),
        (lambda grid: grid.fillna(-9999), "-9999 lies far"),
        (lambda grid: grid.expand_dims(band=201), "limit is 200"),
        (lambda grid: grid[:2, :2, 5:7], "too few values"),
        (lambda grid: grid[:0], "needs some cells"),
    ],
)
def test_bad_input_is_named(cloudy, change, message):
    with pytest.raises(MCRError, match=message):
        GridImputer().fit(change(cloudy))


def test_dimensions_can_be_named(quick, model, cloudy):
    renamed = cloudy.rename(lat="a", lon="b")
    assert quick(renamed, dims=("time", "a", "b")).summary() == model.summary()
