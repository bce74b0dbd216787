"""From a region to a mesh that meets a tolerance."""
