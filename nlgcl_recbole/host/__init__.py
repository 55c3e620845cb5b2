"""Settings and their checks, registration with RecBole, and its repairs."""
