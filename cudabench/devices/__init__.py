"""Devices: a GPU or the emulator, in this process or in a child."""
