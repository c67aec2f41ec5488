"""Writers, which store results."""
