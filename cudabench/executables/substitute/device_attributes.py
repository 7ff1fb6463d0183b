"""State.limits is no longer used."""

DEFAULT_LIMITS: dict[int, int] = {}
