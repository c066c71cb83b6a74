"""Serial LIDARs and the rig link."""
