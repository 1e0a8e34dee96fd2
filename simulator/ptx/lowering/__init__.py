"""From the syntax tree of a kernel to the instructions that the engine runs."""
