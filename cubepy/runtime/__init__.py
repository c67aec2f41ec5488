"""What every device shares: clients, arrays, kernel arguments, caches and tuning."""
