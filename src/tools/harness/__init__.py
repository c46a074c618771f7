"""Throwaway PostgreSQL servers that have this build of the extension."""

from .installation import Installation
from .server import Server

__all__ = ["Installation", "Server"]
