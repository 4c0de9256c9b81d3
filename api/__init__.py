"""treatwise"""
