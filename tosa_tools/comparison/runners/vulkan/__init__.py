"""Runs a TOSA file on a GPU, with the programs of the ML SDK for Vulkan."""
