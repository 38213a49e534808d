"""This package deals with the machine: devices, precision, processes and signals."""
