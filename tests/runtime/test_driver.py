import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lift.ir.errors import DeviceError
from lift.runtime import driver


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / name)
    return driver.driver_folder()


def unpack(folder):
    (folder / "etc/OpenCL/vendors").mkdir(parents=True)
    (folder / "etc/OpenCL/vendors/pocl.icd").write_text(str(folder / "libpocl.so"))
    (folder / "libpocl.so").touch()


@pytest.fixture
def downloads(monkeypatch):
    channels = []

    def download(channel, folder):
        channels.append(channel)
        unpack(folder)

    monkeypatch.setattr(driver, "_download", download)
    return channels


def test_installers_at_one_time_download_once(folder, downloads):
    with ThreadPoolExecutor(4) as installers:
        assert set(installers.map(lambda _: driver.install(), range(4))) == {folder}
    assert downloads == ["conda-forge"]
    assert driver.installed_library() == folder / "libpocl.so"


def test_an_interrupted_installation_is_ignored_and_done_again(folder, downloads):
    unpack(folder)
    assert driver.installed_library() is None
    driver.install()
    assert driver.installed_library() == folder / "libpocl.so"


def test_an_installation_that_lost_its_library_is_done_again(folder, downloads):
    driver.install()
    driver.installed_library().unlink()
    assert driver.installed_library() is None
    driver.install()
    assert len(downloads) == 2


def test_a_channel_without_the_driver_is_an_error_even_inside_an_event_loop(tmp_path):
    async def notebook_cell():
        driver.install((tmp_path / "channel").as_uri())

    with pytest.raises(DeviceError, match="pocl-cpu can't be installed from"):
        asyncio.run(notebook_cell())
    assert driver.installed_library() is None


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(DeviceError, match="py-rattler"):
        driver.install()


def test_a_data_folder_that_cannot_be_written_is_an_error(folder):
    folder.parent.touch()
    with pytest.raises(DeviceError, match="XDG_DATA_HOME"):
        driver.install()


def test_the_systems_pocl_is_hidden_only_beside_ours(tmp_path, monkeypatch):
    for name in ("pocl.icd", "nvidia.icd"):
        (tmp_path / name).write_text(f"lib{name}")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setattr(driver, "installed_library", lambda: None)
    with driver.other_vendors() as settings:
        assert settings == {}
    monkeypatch.setattr(driver, "installed_library", lambda: tmp_path / "libpocl.so")
    with driver.other_vendors() as settings:
        listed = [file.read_text() for file in Path(settings["OCL_ICD_VENDORS"]).iterdir()]
    assert listed == ["libnvidia.icd"]
