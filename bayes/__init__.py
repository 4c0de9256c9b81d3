"""PyMC models of a cohort, and the Gibbs step that samples them."""
