"""What TOSA 1.0 is: types, profiles, levels, targets, and each operator declared once."""
