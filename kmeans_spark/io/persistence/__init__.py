"""Models and checkpoints in storage."""
