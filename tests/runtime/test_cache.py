import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from lift.ir.errors import DeviceError
from lift.runtime.cache import Cache, disk_cache, scratch_folder


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_a_value_is_found_under_its_own_key_only(tmp_path):
    Cache(tmp_path).put(["ab", "c"], b"value")
    assert Cache(tmp_path).get(["ab", "c"]) == b"value"
    assert Cache(tmp_path).get(["a", "bc"]) is None


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[:-1], lambda entry: entry[:-1] + b"?"],
    ids=["emptied", "torn", "altered"],
)
def test_a_damaged_entry_is_a_miss_and_can_be_replaced(tmp_path, damage):
    cache = Cache(tmp_path)
    cache.put(["key"], b"value")
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get(["key"]) is None
    cache.put(["key"], b"again")
    assert cache.get(["key"]) == b"again"


def test_an_entry_under_another_name_is_a_miss(tmp_path):
    cache = Cache(tmp_path)
    cache.put(["a"], b"first")
    cache.put(["b"], b"second")
    one, other = tmp_path.iterdir()
    one.replace(other)
    assert (cache.get(["a"]), cache.get(["b"])) == (None, None)


def test_thousands_of_entries_stay_within_the_limit(tmp_path):
    cache = Cache(tmp_path, limit_bytes=20_000)
    for shape in range(2000):
        cache.put([str(shape)], bytes(100))
    cache.put(["larger than the cache"], bytes(20_000))
    assert 10_000 < size_of(tmp_path) <= 20_000
    assert cache.get(["1999"]) == bytes(100)


def test_the_least_recently_used_entry_goes_first(tmp_path):
    cache = Cache(tmp_path, limit_bytes=2500)
    cache.put(["used"], bytes(1000))
    cache.put(["idle"], bytes(1000))
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    cache.get(["used"])
    cache.put(["new"], bytes(1000))
    assert [key for key in ("used", "idle", "new") if cache.get([key])] == ["used", "new"]


def test_a_folder_that_cannot_be_written_only_misses(tmp_path):
    # Permissions don't stop root, but nobody can make a folder inside a file.
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file" / "cache")
    cache.put(["key"], b"value")
    assert cache.get(["key"]) is None


def test_a_full_disk_keeps_the_old_entry_and_no_draft(tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        path.touch()
        raise OSError("No space left on device")

    cache = Cache(tmp_path)
    cache.put(["key"], b"old")
    monkeypatch.setattr(type(tmp_path), "write_bytes", fill_the_disk)
    cache.put(["key"], b"new")
    assert cache.get(["key"]) == b"old"
    assert len(list(tmp_path.iterdir())) == 1


def test_writers_that_share_only_the_folder_never_see_half_an_entry(tmp_path):
    values = [bytes([writer]) * 100_000 for writer in range(4)]

    def write_and_read(value):
        cache = Cache(tmp_path)
        for _ in range(50):
            cache.put(["key"], value)
            yield cache.get(["key"])

    with ThreadPoolExecutor(len(values)) as writers:
        seen = set().union(*writers.map(set, map(write_and_read, values)))
    assert seen <= set(values)


def test_eviction_spares_other_files_in_the_chosen_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LIFT_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes").write_bytes(bytes(1000))
    monkeypatch.setattr(disk_cache(), "limit_bytes", 100)
    disk_cache().put(["key"], b"value")
    assert disk_cache().folder.parent == tmp_path
    assert (tmp_path / "notes").exists()


def test_scratch_space_falls_back_to_the_cache_and_then_names_the_fix(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "file"))
    monkeypatch.setenv("LIFT_CACHE_DIR", str(tmp_path))
    assert scratch_folder().parent == tmp_path
    monkeypatch.setenv("LIFT_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(DeviceError, match="TMPDIR"):
        scratch_folder()
