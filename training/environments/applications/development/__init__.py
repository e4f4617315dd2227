"""Applications for choosing between models and settings. Nothing is trained or fitted on them."""
