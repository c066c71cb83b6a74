"""Runs an engine in real time, and keeps what it does and learns."""
