"""The only code that knows the wire format, driven by the files in `schema/`."""
