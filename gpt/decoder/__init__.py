"""The transformer decoder. `model.py` has its whole forward pass."""
