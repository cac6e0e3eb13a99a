"""What is computed from a fitted model: predictions, effects, held-out scores and checks."""
