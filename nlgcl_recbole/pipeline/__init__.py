"""The stages from files to a run folder, called in order."""
