"""Through s3fs, against moto's S3 server on loopback."""

from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from moto.server import ThreadedMotoServer
from pandas.testing import assert_frame_equal

from mcr_tabular.files import formats
from mcr_tabular.files.reading import read_table

QUICK = ("--imputer", "regression")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(formats, "part_rows", lambda width: 100)
    x = np.random.default_rng(0).normal(size=300)
    table = pd.DataFrame({"x": x, "y": np.where(x * 99 % 3 < 1, np.nan, 2 * x)})
    table.assign(day=np.arange(300) // 120).to_parquet("in", partition_cols=["day"], index=False)
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    settings = {
        "endpoint_url": "http://{}:{}".format(*server.get_host_and_port()),
        "key": "none",
        "secret": "none",
        "config_kwargs": {"retries": {"max_attempts": 0}},
    }
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    yield server
    server.stop()


def test_workers_read_and_write_a_bucket(mcr, server, scheduler):
    store = fsspec.filesystem("s3")
    store.mkdir("lab")
    store.put("in", "lab/in", recursive=True)
    with Client(scheduler, set_as_default=False) as client:
        client.run(lambda own: fsspec.config.conf.update(s3=own), fsspec.config.conf["s3"])
    shared = "-o", "s3://lab/out", "--save", "s3://lab/model", "--scheduler", scheduler
    status, printed = mcr("impute", "s3://lab/in", *shared, *QUICK)
    assert status == 0, printed
    assert mcr("apply", "s3://lab/model", "in", "-o", "local")[0] == 0
    assert_frame_equal(read_table("s3://lab/out").frame, read_table("local").frame)
    assert store.ls("lab", refresh=True) == ["lab/in", "lab/model", "lab/out"]


def test_a_mistyped_bucket_or_a_dead_server_is_named_before_the_fit(mcr, server):
    status, printed = mcr("impute", "in", "-o", "s3://typo/out", *QUICK)
    assert status == 1 and "s3://typo/out" in printed and "Learning" not in printed
    assert not fsspec.filesystem("s3").exists("typo")
    server.stop()
    status, printed = mcr("impute", "s3://other/in", "-o", "out", *QUICK)
    assert status == 2 and "Cannot use s3://other/in. Could not" in printed
    assert not Path("out").exists()
