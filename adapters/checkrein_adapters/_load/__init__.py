"""Load testing: what `checkrein load` is made of. The benchmarks share its server and charts."""
