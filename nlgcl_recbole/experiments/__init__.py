"""`compare`, `tune` and `study`: many trainings on one split."""
