"""A stand-in for the hosts from which stock agents install themselves."""
