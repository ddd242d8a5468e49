"""Errors, atomic files, the serialiser, the machine, compiled loops and plug-ins."""
