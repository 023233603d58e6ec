"""`meslab run`: a framework that runs a command and brings back its output."""
