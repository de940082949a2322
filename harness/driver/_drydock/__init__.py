"""The driver: gives a Python agent Harbor's interface on top of the bridge protocol."""
