"""Converts in three steps that change nothing that they are given: prepare, build, evaluate."""
