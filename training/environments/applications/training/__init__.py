"""Applications that the default scorer is fitted on."""
