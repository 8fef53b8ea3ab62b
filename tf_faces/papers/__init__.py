"""The papers' networks, losses and adversarial training."""
