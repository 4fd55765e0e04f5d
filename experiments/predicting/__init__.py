"""`tare predict`: the command, its files, and saved calibrations."""
