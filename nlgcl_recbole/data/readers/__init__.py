"""From users' files and objects to columns of ids, times and outcomes."""
