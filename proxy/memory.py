"""Has glibc give freed memory back to the system. Other C libraries do that unasked."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def keep_no_large_blocks() -> None:
    """Left to itself, glibc learns to keep freed blocks of up to 32 MiB, in each thread's heap."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 8 * 2**20)
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def give_back() -> None:
    """After work that has needed much for a moment."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
