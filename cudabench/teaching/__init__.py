"""The course, the demo and graded exercises."""
