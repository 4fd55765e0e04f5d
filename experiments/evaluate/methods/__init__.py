"""Step 3 of a cell: calibration methods, built-in ones and users' own."""
