"""The report's matplotlib figures. A plot function returns None if it has nothing to show."""
