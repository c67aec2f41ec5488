"""Readers, which fill stages."""
