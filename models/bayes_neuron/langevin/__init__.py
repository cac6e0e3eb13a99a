"""The Langevin transition, its adaptation and the PyMC step. This package knows no neuron."""
