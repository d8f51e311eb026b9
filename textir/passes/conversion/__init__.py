"""How each operator is said in another opset. `passes/opset.py` applies that to a model."""
