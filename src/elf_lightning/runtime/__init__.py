"""What any program needs: the one error, limits, atomic files, locks, signals and threads."""
