"""Chapters: their parameters, their execution, and the results that the book publishes."""

from fltools.publishing.gathering import read_tables
from fltools.publishing.parameters import parameters
from fltools.publishing.plan import plan

__all__ = ["parameters", "plan", "read_tables"]
