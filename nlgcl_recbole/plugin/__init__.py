"""`register()`, and the adapters for RecBole's trainers and models."""
