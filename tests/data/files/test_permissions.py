"""Rewriting a file keeps it as private as it was, and loses nothing."""

import os
import stat

import pytest
from table_files import save

import experiments
from data.files.atomic import replacing
from data.files.sources import private_cache
from experiments.predicting.outputs import replace_and_keep
from experiments.results.scans import Scan


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("permissions", [0o600, 0o664, 0o440])
def test_an_output_and_its_backup_keep_the_permissions(tmp_path, permissions):
    path, backup = save(tmp_path / "out.csv", "old"), tmp_path / "out.1.csv"
    path.chmod(permissions)
    replace_and_keep(path, b"new")
    assert (path.read_text(), backup.read_text()) == ("new", "old")
    assert mode(path) == mode(backup) == permissions


def test_a_draft_is_private_before_anything_is_written_to_it(tmp_path):
    path = tmp_path / "out.csv"
    with replacing(path):
        pass
    assert mode(path) == 0o644
    path.chmod(0o600)
    with replacing(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600


def test_a_cache_of_users_texts_is_private_and_the_rest_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("TARE_CACHE_DIR", str(cache := tmp_path / "cache"))
    assert mode(private_cache("new")) == 0o700
    (cache / "earlier").mkdir()
    assert mode(private_cache("earlier")) == 0o700 and mode(cache) == 0o755


def test_a_second_scan_keeps_the_first(tmp_path):
    for date in ("2020", "2021", "2021"):
        experiments.contamination(task="demo", crawl_date=date, out=tmp_path / "scan.json")
    dates = {path.name: Scan.read(path).crawl_date for path in tmp_path.iterdir()}
    assert dates == {"scan.json": "2021", "scan.1.json": "2020"}
