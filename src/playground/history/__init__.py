"""History: the database, the runs in it, and their records."""
