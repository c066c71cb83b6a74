"""Serial LIDARs: bytes to points (stream), points to scans (station), and the port (device)."""
