"""Learns when something is open by watching it. docs/forecast.md gives the method in words."""
