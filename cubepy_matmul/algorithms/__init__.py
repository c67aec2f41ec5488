"""Named compositions of the parts, and the selection among them."""
