"""From Python values to a kernel that ran."""
