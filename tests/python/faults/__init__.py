"""The fault run: a cluster under reads and writes, and a seeded series of faults."""
