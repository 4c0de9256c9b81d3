"""Point estimates by EM, in scikit-learn's style, and trajectory subtypes."""
