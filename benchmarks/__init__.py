"""Speed and quality benchmarks. README.md in this directory lists the commands."""
