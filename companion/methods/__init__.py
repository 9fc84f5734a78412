"""What a method is: its options, its row in the table, its head and how that starts."""

from companion.methods.table import METHODS, Method

__all__ = ["METHODS", "Method"]
