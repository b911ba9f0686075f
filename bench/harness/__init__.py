"""What the benchmarks and the Python tests share: running linn, its oracle, and TPC data."""
