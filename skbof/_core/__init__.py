"""Shared infrastructure: JIT compilation, SIMD, threading and parameter validation."""
