"""Benchmarks of the jobs' overhead, scalability and fault tolerance."""
