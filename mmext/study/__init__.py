"""The study around the runs."""
