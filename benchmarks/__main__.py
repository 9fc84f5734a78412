"""`python -m benchmarks`: every comparison. Each module also runs alone, with more options."""

from benchmarks import auto, commands, features, feel, jobs, layers, methods, throughput

layers.main([])
jobs.main([])
auto.main([])
methods.main([])
feel.main()
commands.main([])
features.main([])
throughput.main([])  # last, because torch.compile needs a C++ compiler
