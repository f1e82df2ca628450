"""Validity, identity, FCD and NSPDK of molecules."""
