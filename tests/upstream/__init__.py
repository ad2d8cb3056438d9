"""Compares ggufkit with a llama.cpp tree and its build."""
