"""Scoring samples against a benchmark, and presenting the result."""
