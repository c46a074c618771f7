"""What the tests of whole servers and real programs have in common."""
