"""Input data and flag values, in the forms that people save and type."""
