"""Measures whether a machine holds a rate, under load and beside cyclictest."""
