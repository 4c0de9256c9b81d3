"""Cohorts, posterior draws and rewards: the vocabulary that every other layer shares."""
