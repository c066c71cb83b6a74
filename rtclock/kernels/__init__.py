"""Compiled, fixed-memory functions over caller-owned blocks."""
