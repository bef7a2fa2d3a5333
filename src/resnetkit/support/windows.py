"""What Windows knows about a file and `os.stat` does not tell."""

import ctypes
import os
import sys
from ctypes import wintypes

assert sys.platform == "win32"

_READ_ATTRIBUTES = 0x80  # which wakes no virus scanner, and fetches no file from the cloud
_SHARE_ALL, _OPEN_EXISTING, _BASIC_INFO = 7, 3, 0


class _BasicInfo(ctypes.Structure):
    _fields_ = (
        *((name, wintypes.LARGE_INTEGER) for name in ("created", "accessed", "written", "changed")),
        ("attributes", wintypes.DWORD),
    )


_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = wintypes.HANDLE


def change_time(path: str | os.PathLike[str]) -> int:
    """When the file's content or dates last changed, which copying does not set back. FAT has only 0."""
    opened = _kernel.CreateFileW(os.fspath(path), _READ_ATTRIBUTES, _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
    if opened == wintypes.HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    handle, info = wintypes.HANDLE(opened), _BasicInfo()
    _kernel.GetFileInformationByHandleEx(handle, _BASIC_INFO, ctypes.byref(info), ctypes.sizeof(info))
    _kernel.CloseHandle(handle)
    return int(info.changed)
