"""Prints the kind and name of each Vulkan device. It is a program of its own because a broken driver may crash it."""

from __future__ import annotations

import ctypes

_INSTANCE_CREATE_INFO = 1
_KINDS = {1: "gpu", 2: "gpu", 3: "gpu", 4: "software"}


class _CreateInfo(ctypes.Structure):
    _fields_ = (("sType", ctypes.c_uint32), ("unused", ctypes.c_void_p * 7))


class _Properties(ctypes.Structure):
    """VkPhysicalDeviceProperties, with room for the limits that follow the name."""

    _fields_ = (
        ("versions_and_ids", ctypes.c_uint32 * 4),
        ("kind", ctypes.c_uint32),
        ("name", ctypes.c_char * 256),
        ("rest", ctypes.c_uint64 * 128),
    )


def devices() -> list[tuple[str, str]]:
    vulkan, instance, count = ctypes.CDLL("libvulkan.so.1"), ctypes.c_void_p(), ctypes.c_uint32()
    if vulkan.vkCreateInstance(ctypes.byref(_CreateInfo(_INSTANCE_CREATE_INFO)), None, ctypes.byref(instance)):
        return []
    vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), None)
    handles = (ctypes.c_void_p * count.value)()
    vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles)
    found = []
    for handle in handles:
        properties = _Properties()
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), ctypes.byref(properties))
        found.append((_KINDS.get(properties.kind, "other"), properties.name.decode(errors="replace")))
    return found


if __name__ == "__main__":
    for device in devices():
        print(*device)
