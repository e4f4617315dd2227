"""Rows from tools alone: explore the tools, plan episodes whose calls are right, and write their requests."""
