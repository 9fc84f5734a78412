"""`python -m benchmarks`: every comparison. Each module also runs alone, with more options."""

from benchmarks import feel, jobs, layers

layers.main([])
jobs.main([])
feel.main()
