"""What rebuilds the shipped weights and maps. It is not installed."""
