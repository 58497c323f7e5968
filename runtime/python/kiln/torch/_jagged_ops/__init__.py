"""The jagged operators and their gradients, on Parts. `packed` and `jagged` are layers on these."""
