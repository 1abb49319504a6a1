"""One process for each runtime. Python 3.7 syntax, and no import but numpy and that runtime."""
