"""What compiled code stands on: the JIT options, memory blocks, atomics, rings and libc."""
