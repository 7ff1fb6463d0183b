"""Launches whose memory traffic Nsight Compute counted, on the GPU that recording.json names."""
