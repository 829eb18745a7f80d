"""Holds all that is known of the Ethos-U and of Vela, its compiler."""
