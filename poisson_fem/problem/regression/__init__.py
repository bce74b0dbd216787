"""A regression, such as y ~ a*b with a family, as a model."""
