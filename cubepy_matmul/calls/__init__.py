"""What the public calls share: checking their arguments, and framing them as problems."""
