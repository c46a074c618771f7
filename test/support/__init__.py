"""What the tests share: sessions, databases, pipelines and sample data."""
