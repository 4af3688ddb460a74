"""The exceptions of this library. Both subclass `ValueError`."""

__all__ = ["RuleError", "ViolationError"]


class RuleError(ValueError):
    """A rule cannot be parsed, does not match the table, or exceeds a limit."""


class ViolationError(ValueError):
    """Some records violate the rules under every completion of their missing values."""
