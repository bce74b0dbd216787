"""The operators of the expansion in η, in exact arithmetic and with no loss in sight."""
