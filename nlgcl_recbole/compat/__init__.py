"""Repairs of RecBole and other libraries on today's stack."""
