"""The benchmark suites behind `python -m cubepy_matmul bench`."""
