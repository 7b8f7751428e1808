"""The counter-based random number generator of all kernels: the same key gives the same bits."""

from marginkit.runtime.jit import inline_kernel
from marginkit.runtime.types import Array


@inline_kernel
def hash_to_uint32(key: int) -> int:
    """Return 32 pseudorandom bits. Consecutive keys give independent results."""
    key = (key + 0x9E3779B9) & 0xFFFFFFFF
    key = ((key >> 16 ^ key) * 0x45D9F3B) & 0xFFFFFFFF
    key = ((key >> 16 ^ key) * 0x45D9F3B) & 0xFFFFFFFF
    return key >> 16 ^ key


@inline_kernel
def shuffle_in_place(values: Array, key: int) -> int:
    """Apply a Fisher-Yates shuffle to `values`, and return the next unused key."""
    for index in range(len(values)):
        other = hash_to_uint32(key + index) * (index + 1) >> 32
        values[index], values[other] = values[other], values[index]
    return key + len(values)
