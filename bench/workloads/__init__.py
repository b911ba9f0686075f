"""The benchmarks. Each prints Markdown on stdout and its progress on stderr."""
