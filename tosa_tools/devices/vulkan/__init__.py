"""Holds all that is known of Vulkan and of Arm's ML SDK for it."""
