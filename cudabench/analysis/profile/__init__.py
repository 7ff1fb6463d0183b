"""`launch.profile`: memory traffic and instructions, counted by source line."""
