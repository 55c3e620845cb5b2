"""The folders of runs and experiments, their files, and migrations."""
