"""From task files and users' tables to data sets."""
