"""The PyMC model and its samplers. Nothing else imports PyMC."""
