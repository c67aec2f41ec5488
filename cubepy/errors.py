"""The errors that cubepy raises. Each gives the values involved and says what would work."""


class CubeError(Exception):
    """The root of cubepy's errors."""


class InvalidConfigError(CubeError, ValueError):
    """A configuration that is wrong on any device."""


class UnavailableError(CubeError):
    """Something that this device or machine cannot do."""


class KernelError(CubeError):
    """A kernel that cannot be traced. The message points at the line."""


class ExecutionError(CubeError):
    """A fault that the driver or the emulator found."""


class ShapeError(CubeError, ValueError):
    """An array whose shape or memory does not fit the call."""


class DTypeError(CubeError, TypeError):
    """An argument whose type or element type does not fit the call."""


class GradientError(CubeError, RuntimeError):
    """A gradient that was asked of a call that has none."""
