"""The kernel language: `@cube`, the tracer, and what kernels call."""
