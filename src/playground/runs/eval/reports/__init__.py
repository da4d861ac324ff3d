"""A set's figures as text, tables, records and a page."""
