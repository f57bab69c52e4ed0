"""Execution of function calls on workers."""
