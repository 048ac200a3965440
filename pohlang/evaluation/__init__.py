"""Cross-validation, model comparison and nested hyperparameter search."""
