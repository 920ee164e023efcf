"""Multiple imputation: chained equations, started from the blend's joint draws."""
