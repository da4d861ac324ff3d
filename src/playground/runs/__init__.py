"""The kinds of run. Each has a package, with its spec, its work, its record and its report."""
