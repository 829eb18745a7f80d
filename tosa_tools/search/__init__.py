"""Chooses, among the files that a prepared model allows, the cheapest that reaches a goal."""
