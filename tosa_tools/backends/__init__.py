"""Takes a TOSA file to its device: through Vela to firmware, or to a VGF for Vulkan."""
