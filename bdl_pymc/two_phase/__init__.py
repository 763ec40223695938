"""The net as an outcome model: estimating equations over the cases, AIPW and Neyman allocation."""
