"""Single numbers as JAX spells them, and the proofs that take its guards and selects away. No JAX here."""
