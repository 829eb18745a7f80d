"""Executes the firmware that Vela wrote, and works around what it got wrong."""
