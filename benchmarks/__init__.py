"""Speed targets, each measured beside its peer in one run. `make bench` runs them all."""
