"""Runtime support for all stages: JIT compilation, SIMD intrinsics, threads and progress reporting."""
