"""One file per wire format: its compiled parser, and what to say to start and stop it."""
