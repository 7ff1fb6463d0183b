"""The observer behind `profile`."""
