"""Through s3fs, against moto's S3 server on loopback."""

import uuid
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest
from distributed import Client
from moto.server import ThreadedMotoServer
from pandas.testing import assert_frame_equal
from pyarrow.fs import S3FileSystem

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


@pytest.fixture
def bucket(server):
    """moto keeps its buckets from one server to the next."""
    name = uuid.uuid4().hex
    fsspec.filesystem("s3").mkdir(name)
    return name


def test_a_table_that_arrow_wrote_is_read_in_spite_of_its_keys_for_folders(server, bucket):
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    arrow = S3FileSystem(
        access_key="none", secret_key="none", region="us-east-1", endpoint_override=endpoint
    )
    table = ds.dataset("in", partitioning="hive")
    layout = {"format": "parquet", "partitioning": ["day"], "partitioning_flavor": "hive"}
    ds.write_dataset(table, f"{bucket}/in", filesystem=arrow, preserve_order=True, **layout)
    store = fsspec.filesystem("s3")
    assert store.call_s3("head_object", Bucket=bucket, Key="in/day=0/")["ContentLength"] == 0
    store.pipe_file(f"{bucket}/in/day=1_$folder$", b"")
    assert_frame_equal(read_table(f"s3://{bucket}/in").frame, read_table("in").frame)


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?", "run#1"])
def test_a_name_is_never_a_pattern(mcr, bucket, name):
    store = fsspec.filesystem("s3")
    others = [f"{bucket}/run1{end}" for end in (".csv", ".draw-2/part", ".unfinished/part")]
    for other in others:
        store.pipe_file(other, b"another job's")
    store.pipe_file(f"{bucket}/{name}.csv", pd.read_parquet("in").to_csv(index=False).encode())
    command = "impute", f"s3://{bucket}/{name}.csv", "-o", f"s3://{bucket}/{name}", *QUICK
    for options in (["--draws", 2], ["--overwrite"]):
        status, printed = mcr(*command, *options)
        assert status == 0, printed
    filled = read_table(f"s3://{bucket}/{name}").frame
    assert len(filled) == 300 and filled.notna().all(axis=None)
    ours = [f"{bucket}/{name}.csv", f"{bucket}/{name}/part-000000000000-0.parquet"]
    assert store.find(bucket) == sorted(others + ours)


def test_a_buckets_old_draws_are_removed_and_a_strangers_are_not(mcr, bucket):
    store = fsspec.filesystem("s3")
    command = "impute", "in", "-o", f"s3://{bucket}/out.csv", *QUICK
    for count in (2, 1):
        status, printed = mcr(*command, "--draws", count)
        assert status == 0, printed
    assert store.glob(f"{bucket}/out*") == [f"{bucket}/out.csv", f"{bucket}/out.draw-1.csv"]
    store.pipe_file(f"{bucket}/out.draw-1.csv", b"mine")
    assert "--overwrite" in mcr(*command)[1]
