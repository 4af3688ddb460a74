"""Linear rules on amounts and dates, as clauses that are solved record by record."""
