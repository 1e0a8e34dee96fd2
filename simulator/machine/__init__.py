"""Memories, instructions on them, and the hazards of asynchronous work."""
