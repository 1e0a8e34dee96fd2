"""The fast arithmetic.

A kernel is a Numba function whose body is written here as explicit LLVM vector operations, and is
specialised to one `Recipe` when that is first used. `driver` walks the tiles and calls the kernels
by address, so compiled code can multiply without knowing which arithmetic it runs.
"""
