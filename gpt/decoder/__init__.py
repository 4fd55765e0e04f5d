"""The transformer decoder, whose whole forward pass is in this folder."""
