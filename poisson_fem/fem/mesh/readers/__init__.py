"""Each format of mesh file, brought to the plain form that meshio reads rightly."""
