"""Submissions, their verification, and the page built from them."""
