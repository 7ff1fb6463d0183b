"""Keeping things alive for as long as queued work may use them."""

import weakref
from collections.abc import Callable
from functools import partial

from cudabench.devices.device import Device


def release_when_dropped(owner: object, device: Device, release: Callable[[], object], size: int = 0) -> None:
    """Call `release`, which frees `size` bytes, after `owner` has gone and the device has caught up."""
    weakref.finalize(owner, device.when_idle, release, size).atexit = False


def hold(device: Device, stream: int, kept: object) -> None:
    """Keep something alive until the stream's work so far has finished."""
    device.when_done(stream, partial(id, kept))
