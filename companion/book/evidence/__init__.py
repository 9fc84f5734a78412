"""Published and recorded figures, and the ledger that weighs the papers' claims against them."""
