"""Thin classes that validate input and own the memory of one kernel each."""
