"""Reads CSV and TSV files as spreadsheets and loggers save them, with one sample a row."""
