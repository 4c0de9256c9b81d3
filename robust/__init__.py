"""Planning under uncertainty: POMDPs, policies, their exact values and rollouts."""
