"""Threads, compilation, memory, progress and files."""
