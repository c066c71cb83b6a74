"""The command line. Commands import heavy modules inside their bodies, to start quickly."""
