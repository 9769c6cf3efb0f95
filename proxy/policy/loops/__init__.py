"""Telling a run that goes round in circles from one that is getting somewhere."""
