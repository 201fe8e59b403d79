"""What physicists ask of a shot. Each function takes a View and gives a labelled Dataset."""
