"""Keeping freed memory for the next batch."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def reuse_freed_memory() -> None:
    """Make this process's allocator keep large freed blocks, where it is glibc's.

    By default each large tensor is mapped and unmapped anew, and on a CPU the page faults can take
    longer than the arithmetic.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
