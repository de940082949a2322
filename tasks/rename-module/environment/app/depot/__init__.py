"""Weights and prices for parcels."""
