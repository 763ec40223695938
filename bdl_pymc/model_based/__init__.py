"""The net taken at its word: plug-in answers, and the forecasts that follow its tables."""
