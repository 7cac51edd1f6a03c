"""What the GLUE 2.0 and GLUE 1.3 trees share."""
