"""What the tests and the benchmarks share: inputs, references and real servers."""
