"""Plants bugs for the simulation to find."""
