"""What ops are declared and written with."""
