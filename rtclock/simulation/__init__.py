"""Made-up worlds and signals, for trying rtclock without a sensor."""
