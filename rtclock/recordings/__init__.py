"""Reading scans from the files that people have, and saving them."""
