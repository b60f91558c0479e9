"""What every other package may use: errors, atomic files, the lock, console output and devices."""
