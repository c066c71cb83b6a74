"""A building's doors, their timetables, and the ways through them."""
