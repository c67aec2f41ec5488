"""Joins traced functions to devices: kernels, schedules of launches, and routines."""
