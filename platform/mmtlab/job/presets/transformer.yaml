# Transformer-Tiny on text alone. The standard recipe is every setting's default.
fusion: {module: none}
