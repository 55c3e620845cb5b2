"""The run folder, and recommendations from it. Nothing here imports torch or RecBole."""
