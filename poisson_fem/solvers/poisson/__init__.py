"""The Poisson equation for any observable, and the spectral gap."""
