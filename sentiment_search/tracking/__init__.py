"""Stores and reads runs and models. No other package imports MLflow."""
