"""Devices played over pseudo-terminals, for trying and testing without hardware."""
