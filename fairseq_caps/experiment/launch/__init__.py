"""Devices, jobs and child processes."""
