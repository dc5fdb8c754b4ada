"""Experimental design: the trials that a study plans, their order, and their estimated cost."""
