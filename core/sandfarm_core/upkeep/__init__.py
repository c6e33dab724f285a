"""What time does to records. The scheduler calls these actions, and each handles one record, or a few."""
