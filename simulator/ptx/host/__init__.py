"""The Python side of a launch: its memory, its clusters, and the answers that the engine needs."""
