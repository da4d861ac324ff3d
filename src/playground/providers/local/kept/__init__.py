"""Workers that outlive the command that started them, so that the next need not load again."""
