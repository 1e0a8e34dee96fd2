"""The compiled interpreter. It runs one cluster, a warp at a time.

Each kind of instruction has a handler, a C function that is compiled when a kernel first needs
it. A handler returns the lanes that must try the instruction again, which is how all waiting works.
"""
