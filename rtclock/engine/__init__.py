"""Joins the timers and the learners in one tick."""
