"""Which form of a module a device loads."""

from dataclasses import replace

from cudabench.compiler import shapes
from cudabench.compiler.build import Module
from cudabench.devices.protocol import Device, Image
from cudabench.errors import LaunchError


def choose(module: Module, device: Device) -> Image:
    target = module.target
    as_ptx = Image(module.ptx.encode() + b"\0", f"PTX for {target.named('compute')}", True, target.suffix)
    if device.index < 0:
        return replace(
            as_ptx, own_files=tuple(module.sources), shapes=shapes.declared(module.sources.values())
        )
    capability = device._sm
    if not target.virtual and target.runs_on(capability, as_ptx=False):
        return Image(module.cubin, f"CUBIN for {target}", is_ptx=False)
    if target.runs_on(capability, as_ptx=True):
        return as_ptx
    fix = f'Compile with arch="sm_{capability}" (-a sm_{capability} in a cell).'
    if capability < 75:
        fix += ' A GPU of this age needs the CUDA 12 wheels: pip install ".[cu12]"'
    raise LaunchError(f"Code for {target} cannot run on {device.name}, which is sm_{capability}. {fix}")
