"""Time from scans: calibrate a model, time intervals with it, and score it."""
