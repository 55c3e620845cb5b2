"""Schemas, the resolving of users' settings, and the rules of `fast`."""
