"""Which files a command may write, how they are written, and how they are put in place."""
