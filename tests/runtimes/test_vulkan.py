import sys

import pytest

from doctor.errors import UnavailableTarget
from doctor.runtimes import vulkan

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, Dawn needs no Vulkan")


@pytest.fixture(autouse=True)
def undiscovered():
    vulkan._own_device.cache_clear()
    yield
    vulkan._own_device.cache_clear()


def test_a_driver_that_the_user_names_is_used_as_it_is(monkeypatch):
    for name, value in vulkan._lavapipe(vulkan.cache_folder() / "lavapipe").variables.items():
        monkeypatch.setenv(name, value)
    found = vulkan.device()
    assert found.name.startswith("llvmpipe")
    assert found.is_software
    assert not found.variables


def test_a_named_driver_with_no_device_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    with pytest.raises(UnavailableTarget, match="VK_DRIVER_FILES names has no device"):
        vulkan.device()


def test_a_failed_install_says_what_to_do_and_leaves_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(vulkan, "_CHANNEL", (tmp_path / "no channel").as_uri())
    with pytest.raises(UnavailableTarget, match=r"lavapipe cannot be installed.*check --static"):
        vulkan._lavapipe(tmp_path / "lavapipe")
    assert not (tmp_path / "lavapipe").exists()
