"""Multiple imputation of the columns that a question reads, by chained equations."""
