"""`tare check`: compares the devices with a NumPy reference, and times them."""
