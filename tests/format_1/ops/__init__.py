"""CUDA kernels. Written by cudabench: change the sources, and build again."""

import typing as _typing

import numpy as _np
from cudabench import shipped as _shipped

_unit_fill = _shipped.Unit(__file__, 'fill')
FILL_PTX: _shipped.Text = _unit_fill.ptx


class _Launch_twice_float(_shipped.Tools, _typing.Protocol):
    def __call__(
        self,
        x: _shipped.Pointer[_np.float32],
        /,
        *,
        path: _shipped.Path = None,
        device: _shipped.Device = None,
        timeout: _shipped.Timeout = None,
        cooperative: _shipped.Flag = False,
    ) -> _shipped.Run:
        '__global__ void twice<float>(float* x)'


twice_float: _shipped.Launcher[_Launch_twice_float] = _shipped.Launcher(_unit_fill, 'twice<float>')


class _Launch_fill(_shipped.Tools, _typing.Protocol):
    def __call__(
        self,
        in_: _shipped.Pointer[_np.float32],
        lambda_: _shipped.Whole,
        /,
        *,
        path: _shipped.Path = None,
        device: _shipped.Device = None,
        timeout: _shipped.Timeout = None,
        cooperative: _shipped.Flag = False,
    ) -> _shipped.Run:
        '__global__ void ops::fill(float* in, int lambda)'


fill: _shipped.Launcher[_Launch_fill] = _shipped.Launcher(_unit_fill, 'ops::fill')

_unit_other = _shipped.Unit(__file__, 'other')
OTHER_PTX: _shipped.Text = _unit_other.ptx


class _Launch_other_fill(_shipped.Tools, _typing.Protocol):
    def __call__(
        self,
        /,
        *,
        path: _shipped.Path = None,
        device: _shipped.Device = None,
        timeout: _shipped.Timeout = None,
        cooperative: _shipped.Flag = False,
    ) -> _shipped.Run:
        '__global__ void fill()'


other_fill: _shipped.Launcher[_Launch_other_fill] = _shipped.Launcher(_unit_other, 'fill')

__all__ = ['FILL_PTX', 'twice_float', 'fill', 'OTHER_PTX', 'other_fill']
