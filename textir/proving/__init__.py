"""Whether two models are equal for all inputs, without running them."""
