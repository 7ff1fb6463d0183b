"""`cudabench.tune`: sweeping a kernel's block shapes, defines and template arguments."""
