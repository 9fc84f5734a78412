"""`python -m benchmarks`: every comparison. Each module also runs alone, with more options."""

from benchmarks import auto, feel, jobs, layers, methods, throughput

layers.main([])
jobs.main([])
auto.main([])
methods.main([])
feel.main()
throughput.main([])  # last, because torch.compile needs a C++ compiler
