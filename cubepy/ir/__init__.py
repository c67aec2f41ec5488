"""The intermediate representation: what the tracer builds and the dialects print."""
