"""The plan, a run's identity, its folder and its typed results."""
