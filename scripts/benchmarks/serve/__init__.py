"""`drydock serve` at a deadline: uploads, followers and readers, while it is killed twice."""

from .row import deadline

__all__ = ["deadline"]
