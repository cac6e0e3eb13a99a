"""The parts of the benchmarks: tables, peers, and the machine they run on."""
