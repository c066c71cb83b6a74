"""The parts of the tick. Each has a layout, builds its block, and alone writes it."""
