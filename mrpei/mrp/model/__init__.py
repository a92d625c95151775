"""The vote and turnout models: formula, terms and priors."""
