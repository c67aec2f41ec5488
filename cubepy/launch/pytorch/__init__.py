"""Routines under torch's compiler and autograd. Only `declaration` loads without torch."""
